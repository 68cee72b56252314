from tests.kinds.case import Case
from tests.kinds.public_keys import public_key
from tests.kinds.sshd import configure_sshd

OWN, ONE, TWO = (public_key(number) for number in range(3))


def prepare(host, _):
    configure_sshd(host, "AuthorizedKeysFile /etc/ssh/authorized .ssh/authorized_keys")
    host.add_user("ada")
    host.write("/home/ada/.ssh/authorized_keys", f"# mine\n{OWN}\n")
    host.sh("chown -R ada: /home/ada")


CASE = Case(
    "grep -v '^# added' /home/ada/.ssh/authorized_keys",
    (f"ada: {{keys: [{ONE}]}}", f"# mine\n{OWN}\n{ONE}"),
    (f"ada: {{keys: [{TWO}]}}", f"# mine\n{OWN}\n{TWO}"),
    prepare,
    key="users",
)
