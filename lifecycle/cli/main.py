"""The entry point. The engine is imported only when a command runs, which keeps `--help` quick."""

import atexit
import copy
import gc
import io
import os
import signal
import sys
from typing import Annotated

import typer

from lifecycle.cli import image, lab, state
from lifecycle.cli.acceptance import acceptance
from lifecycle.cli.adopt import adopt
from lifecycle.cli.apply import apply
from lifecycle.cli.approve import approve
from lifecycle.cli.doctor import doctor
from lifecycle.cli.drift import drift
from lifecycle.cli.export import export
from lifecycle.cli.facts import facts
from lifecycle.cli.hold import hold
from lifecycle.cli.import_ import import_
from lifecycle.cli.init import init
from lifecycle.cli.learn import learn
from lifecycle.cli.options import Exit
from lifecycle.cli.plan import plan
from lifecycle.cli.release import release
from lifecycle.cli.render import render
from lifecycle.cli.repair import repair
from lifecycle.cli.replace import replace
from lifecycle.cli.resume import resume
from lifecycle.cli.retire import retire
from lifecycle.cli.review import review
from lifecycle.cli.rollback import rollback
from lifecycle.cli.runs import runs
from lifecycle.cli.schema import schema
from lifecycle.cli.serve import serve
from lifecycle.cli.stages import stages
from lifecycle.cli.trust import trust
from lifecycle.cli.validate import validate
from lifecycle.cli.verbose import add_verbose_option
from lifecycle.cli.verify import verify
from lifecycle.cli.worker import worker

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for function in (
    init,
    import_,
    adopt,
    export,
    schema,
    validate,
    review,
    render,
    trust,
    doctor,
    stages,
    facts,
    learn,
    plan,
    apply,
    drift,
    serve,
    worker,
    repair,
    verify,
    runs,
    approve,
    resume,
    rollback,
    hold,
    release,
    acceptance,
    replace,
    retire,
    lab.demo,
):
    app.command(function.__name__.rstrip("_"))(function)
app.add_typer(state.app, name="state")
app.add_typer(image.app, name="image")
app.add_typer(lab.app, name="lab")


def _show_version(is_given: bool) -> None:
    if is_given:
        from importlib.metadata import version

        print(f"lifecycle {version('lifecycle')}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Take a GPU cluster from racked hardware to running jobs, keep it as declared, and change it safely.

    Exit codes: 0 done or nothing differs, 1 could not run, 2 findings, 3 failed and rolled back,
    4 paused, 5 something is left for a person.
    """


add_verbose_option(app)


def _app_for(arguments: list[str]) -> typer.Typer:
    """Returns the app with only the command that is named. Typer would first build the options of all of them."""
    if not (named := [command for command in app.registered_commands if command.name in arguments[:1]]):
        return app
    narrowed = copy.copy(app)
    narrowed.registered_commands, narrowed.registered_groups = named, []
    return narrowed


def main() -> None:
    # Most objects live until the command ends, and the default threshold spends a third of the time scanning them.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # pydantic would search every installed package for plug-ins, which get to see all that it validates.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:  # As under nohup.
            signal.signal(stop, signal.default_int_handler)
    try:
        sys.exit(_app_for(sys.argv[1:])(prog_name="lifecycle", standalone_mode=False))
    except Exception as error:
        if not hasattr(error, "show"):
            raise
        # Typer would exit with 2 for misuse, and 2 means findings here.
        error.show()
        sys.exit(Exit.COULD_NOT_RUN)
