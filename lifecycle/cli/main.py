"""The entry point. Commands import the engine when they run, which keeps `--help` quick."""

import atexit
import gc
import io
import signal
import sys
from typing import Annotated

import typer

from lifecycle.cli import (
    adopting,
    changing,
    describing,
    doctor,
    holding,
    image,
    lab,
    learning,
    rendering,
    reviewing,
    scanning,
    servicing,
    state,
    trusting,
    watching,
    working,
)
from lifecycle.cli.options import Exit
from lifecycle.cli.verbose import add_verbose_option

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for function in (
    adopting.init,
    adopting.import_,
    adopting.adopt,
    adopting.export,
    adopting.schema,
    describing.validate,
    reviewing.review,
    rendering.render,
    trusting.trust,
    doctor.doctor,
    describing.stages,
    describing.facts,
    learning.learn,
    scanning.plan,
    changing.apply,
    watching.drift,
    watching.serve,
    working.worker,
    changing.repair,
    scanning.verify,
    describing.runs,
    changing.approve,
    changing.resume,
    changing.rollback,
    holding.hold,
    holding.release,
    servicing.acceptance,
    servicing.replace,
    servicing.retire,
    lab.demo,
):
    app.command(function.__name__.rstrip("_"))(function)
app.add_typer(state.app, name="state")
app.add_typer(image.app, name="image")
app.add_typer(lab.app, name="lab")


def _show_version(asked: bool) -> None:
    if asked:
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


def main() -> None:
    # Most of what a command allocates lives until its end, and looking through it again and again costs a third.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:  # As under nohup.
            signal.signal(stop, signal.default_int_handler)
    try:
        sys.exit(app(prog_name="lifecycle", standalone_mode=False))
    except Exception as error:
        if not hasattr(error, "show"):
            raise
        # Typer would exit with 2 for misuse, and 2 means findings here.
        error.show()
        sys.exit(Exit.COULD_NOT_RUN)
