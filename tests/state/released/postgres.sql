SELECT pg_catalog.set_config('search_path', '', false);
CREATE SCHEMA lifecycle_pod1_5ea618a8;
CREATE TABLE lifecycle_pod1_5ea618a8.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE lifecycle_pod1_5ea618a8.baselines (
    stage character varying(255) NOT NULL,
    target character varying(255) NOT NULL,
    incarnation text,
    entries character varying(64) NOT NULL
);
CREATE TABLE lifecycle_pod1_5ea618a8.blobs (
    id character varying(64) NOT NULL,
    sealed bytea NOT NULL
);
CREATE TABLE lifecycle_pod1_5ea618a8.episodes (
    id integer NOT NULL,
    stage character varying(255) NOT NULL,
    target character varying(255) NOT NULL,
    kind character varying(255) NOT NULL,
    key text NOT NULL,
    first_seen timestamp with time zone NOT NULL,
    last_seen timestamp with time zone NOT NULL,
    ended timestamp with time zone,
    outcome character varying(32),
    told boolean NOT NULL,
    repair character varying(32),
    repair_note text
);
CREATE SEQUENCE lifecycle_pod1_5ea618a8.episodes_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE lifecycle_pod1_5ea618a8.episodes_id_seq OWNED BY lifecycle_pod1_5ea618a8.episodes.id;
CREATE TABLE lifecycle_pod1_5ea618a8.files (
    name text NOT NULL,
    sealed bytea NOT NULL
);
CREATE TABLE lifecycle_pod1_5ea618a8.holds (
    target character varying(255) NOT NULL,
    kind character varying(255) NOT NULL,
    key text NOT NULL,
    reason text NOT NULL,
    actor text NOT NULL,
    since timestamp with time zone NOT NULL,
    until timestamp with time zone
);
CREATE TABLE lifecycle_pod1_5ea618a8.key_check (
    id integer NOT NULL,
    salt bytea NOT NULL,
    proof character varying(64) NOT NULL,
    wrapped bytea
);
CREATE SEQUENCE lifecycle_pod1_5ea618a8.key_check_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE lifecycle_pod1_5ea618a8.key_check_id_seq OWNED BY lifecycle_pod1_5ea618a8.key_check.id;
CREATE TABLE lifecycle_pod1_5ea618a8.locks (
    name text NOT NULL,
    epoch bigint NOT NULL,
    holder text,
    last_write character varying(32)
);
CREATE TABLE lifecycle_pod1_5ea618a8.marks (
    id integer NOT NULL,
    run integer NOT NULL,
    kind character varying(32) NOT NULL,
    wave integer NOT NULL,
    target character varying(255) NOT NULL,
    detail text NOT NULL,
    actor text NOT NULL,
    at timestamp with time zone NOT NULL
);
CREATE SEQUENCE lifecycle_pod1_5ea618a8.marks_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE lifecycle_pod1_5ea618a8.marks_id_seq OWNED BY lifecycle_pod1_5ea618a8.marks.id;
CREATE TABLE lifecycle_pod1_5ea618a8.notes (
    topic character varying(255) NOT NULL,
    target character varying(255) NOT NULL,
    value json NOT NULL
);
CREATE TABLE lifecycle_pod1_5ea618a8.outbox (
    id integer NOT NULL,
    channel character varying(255) NOT NULL,
    news json NOT NULL,
    made timestamp with time zone NOT NULL,
    failures integer NOT NULL,
    error text
);
CREATE SEQUENCE lifecycle_pod1_5ea618a8.outbox_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE lifecycle_pod1_5ea618a8.outbox_id_seq OWNED BY lifecycle_pod1_5ea618a8.outbox.id;
CREATE TABLE lifecycle_pod1_5ea618a8.parcels (
    id character varying(32) NOT NULL,
    zone text NOT NULL,
    sender text,
    release text NOT NULL,
    made timestamp with time zone NOT NULL,
    question bytea NOT NULL,
    tries integer NOT NULL,
    answer bytea,
    refusal text
);
CREATE TABLE lifecycle_pod1_5ea618a8.runs (
    id integer NOT NULL,
    status character varying(32) NOT NULL,
    actor text NOT NULL,
    started timestamp with time zone NOT NULL,
    ended timestamp with time zone,
    plan_digest character varying(64) NOT NULL,
    message text NOT NULL,
    agenda character varying(64)
);
CREATE SEQUENCE lifecycle_pod1_5ea618a8.runs_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE lifecycle_pod1_5ea618a8.runs_id_seq OWNED BY lifecycle_pod1_5ea618a8.runs.id;
CREATE TABLE lifecycle_pod1_5ea618a8.scans (
    stage character varying(255) NOT NULL,
    number integer NOT NULL,
    started timestamp with time zone NOT NULL,
    last_good timestamp with time zone
);
CREATE TABLE lifecycle_pod1_5ea618a8.steps (
    id integer NOT NULL,
    run integer NOT NULL,
    wave integer NOT NULL,
    stage character varying(255) NOT NULL,
    target character varying(255) NOT NULL,
    status character varying(32) NOT NULL,
    changes json NOT NULL,
    way_back character varying(64) NOT NULL,
    message text NOT NULL
);
CREATE SEQUENCE lifecycle_pod1_5ea618a8.steps_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE lifecycle_pod1_5ea618a8.steps_id_seq OWNED BY lifecycle_pod1_5ea618a8.steps.id;
CREATE TABLE lifecycle_pod1_5ea618a8.workers (
    zone text NOT NULL,
    seen timestamp with time zone NOT NULL,
    boot_id text
);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.episodes ALTER COLUMN id SET DEFAULT nextval('lifecycle_pod1_5ea618a8.episodes_id_seq'::regclass);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.key_check ALTER COLUMN id SET DEFAULT nextval('lifecycle_pod1_5ea618a8.key_check_id_seq'::regclass);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.marks ALTER COLUMN id SET DEFAULT nextval('lifecycle_pod1_5ea618a8.marks_id_seq'::regclass);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.outbox ALTER COLUMN id SET DEFAULT nextval('lifecycle_pod1_5ea618a8.outbox_id_seq'::regclass);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.runs ALTER COLUMN id SET DEFAULT nextval('lifecycle_pod1_5ea618a8.runs_id_seq'::regclass);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.steps ALTER COLUMN id SET DEFAULT nextval('lifecycle_pod1_5ea618a8.steps_id_seq'::regclass);
INSERT INTO lifecycle_pod1_5ea618a8.alembic_version VALUES ('0005');
INSERT INTO lifecycle_pod1_5ea618a8.baselines VALUES ('day2', 'n1', '﷐"\u00e9 \u0000 \udcff"', '770e615f9a9b24f098f3e347ed4b1078b4ae7d95b536784a0fa50f3b64a96141');
INSERT INTO lifecycle_pod1_5ea618a8.blobs VALUES ('770e615f9a9b24f098f3e347ed4b1078b4ae7d95b536784a0fa50f3b64a96141', '\x4814c3b8041f3164b3d920aec1d5be82564e89a5e9e28f235d4be696a1953e8c43add677a71ef2915d0672c7dc0d0ed5983d50126c849c0b1ac5e7cabb6499c1a16a');
INSERT INTO lifecycle_pod1_5ea618a8.episodes VALUES (1, 'day2', 'n1', 'files', '﷐"\u00e9 \u0000 \udcff"', '2026-01-02 00:45:00+05:45', '2026-01-02 00:45:00+05:45', NULL, NULL, false, NULL, 'é \x00 \udcff');
INSERT INTO lifecycle_pod1_5ea618a8.files VALUES ('known_hosts', '\xf78df1ea745e9740fb38ebd8b95c46f664e3aab0eab33d7e6cfed4f59247577a123b0349303febdd5f');
INSERT INTO lifecycle_pod1_5ea618a8.holds VALUES ('n1', 'files', '﷐"\u00e9 \u0000 \udcff"', 'é \x00 \udcff', 'me', '2026-01-02 00:45:00+05:45', NULL);
INSERT INTO lifecycle_pod1_5ea618a8.key_check VALUES (1, '\xb2a85e3c6524419517af6bcef215f201', 'a0f918e5adf2d3f8952e31b45b1aaee47cf18307ff98221920529e82adabf5d3', NULL);
INSERT INTO lifecycle_pod1_5ea618a8.marks VALUES (1, 1, 'gate', 1, 'n1', 'é \x00 \udcff', 'ops@desk', '2027-01-02 17:54:19.565452+05:45');
INSERT INTO lifecycle_pod1_5ea618a8.notes VALUES ('serials', 'n1', '"\u00e9 \u0000 \udcff"');
INSERT INTO lifecycle_pod1_5ea618a8.outbox VALUES (1, 'ops', '{"text": "\u00e9 \u0000 \udcff"}', '2027-01-02 17:54:19.576408+05:45', 0, NULL);
INSERT INTO lifecycle_pod1_5ea618a8.runs VALUES (1, 'applied', 'ops@desk', '2027-01-02 17:54:19.55886+05:45', '2027-01-02 17:54:19.567234+05:45', 'digest', 'é \x00 \udcff', '770e615f9a9b24f098f3e347ed4b1078b4ae7d95b536784a0fa50f3b64a96141');
INSERT INTO lifecycle_pod1_5ea618a8.scans VALUES ('day2', 1, '2026-01-02 00:45:00+05:45', '2026-01-02 00:45:00+05:45');
INSERT INTO lifecycle_pod1_5ea618a8.steps VALUES (1, 1, 1, 'day2', 'n1', 'applied', '["\u00e9 \u0000 \udcff"]', '770e615f9a9b24f098f3e347ed4b1078b4ae7d95b536784a0fa50f3b64a96141', 'é \x00 \udcff');
SELECT pg_catalog.setval('lifecycle_pod1_5ea618a8.episodes_id_seq', 1, true);
SELECT pg_catalog.setval('lifecycle_pod1_5ea618a8.key_check_id_seq', 1, false);
SELECT pg_catalog.setval('lifecycle_pod1_5ea618a8.marks_id_seq', 1, true);
SELECT pg_catalog.setval('lifecycle_pod1_5ea618a8.outbox_id_seq', 1, true);
SELECT pg_catalog.setval('lifecycle_pod1_5ea618a8.runs_id_seq', 1, true);
SELECT pg_catalog.setval('lifecycle_pod1_5ea618a8.steps_id_seq', 1, true);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.baselines
    ADD CONSTRAINT baselines_pkey PRIMARY KEY (stage, target);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.blobs
    ADD CONSTRAINT blobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.episodes
    ADD CONSTRAINT episodes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.files
    ADD CONSTRAINT files_pkey PRIMARY KEY (name);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (target, kind, key);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.key_check
    ADD CONSTRAINT key_check_pkey PRIMARY KEY (id);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.locks
    ADD CONSTRAINT locks_pkey PRIMARY KEY (name);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (topic, target);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.parcels
    ADD CONSTRAINT parcels_pkey PRIMARY KEY (id);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.scans
    ADD CONSTRAINT scans_pkey PRIMARY KEY (stage);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.steps
    ADD CONSTRAINT steps_pkey PRIMARY KEY (id);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (zone);
CREATE INDEX ix_episodes_ended ON lifecycle_pod1_5ea618a8.episodes USING btree (ended);
CREATE INDEX ix_marks_run ON lifecycle_pod1_5ea618a8.marks USING btree (run);
CREATE INDEX ix_steps_run ON lifecycle_pod1_5ea618a8.steps USING btree (run);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.baselines
    ADD CONSTRAINT baselines_entries_fkey FOREIGN KEY (entries) REFERENCES lifecycle_pod1_5ea618a8.blobs(id);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.marks
    ADD CONSTRAINT marks_run_fkey FOREIGN KEY (run) REFERENCES lifecycle_pod1_5ea618a8.runs(id);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.runs
    ADD CONSTRAINT runs_agenda_fkey FOREIGN KEY (agenda) REFERENCES lifecycle_pod1_5ea618a8.blobs(id);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.steps
    ADD CONSTRAINT steps_run_fkey FOREIGN KEY (run) REFERENCES lifecycle_pod1_5ea618a8.runs(id);
ALTER TABLE ONLY lifecycle_pod1_5ea618a8.steps
    ADD CONSTRAINT steps_way_back_fkey FOREIGN KEY (way_back) REFERENCES lifecycle_pod1_5ea618a8.blobs(id);
