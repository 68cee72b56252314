"""What the simulated programs share: option parsing and errors."""

import signal
import sys
from collections.abc import Callable, Iterable
from typing import NoReturn

# None of the real programs exits with this status, so it cannot be mistaken for one of their answers.
NOT_MODELLED = 64

Options = dict[str, str]


class RefusedError(Exception):
    """The real program would fail here too. Like that, the simulator prints the error on standard output."""

    def __init__(self, status: int, *lines: str) -> None:
        super().__init__("\n".join(lines))
        self.status = status


class NotModelledError(Exception):
    """The simulator does not know what the real program would do."""


def run(name: str, main: Callable[[list[str]], int]) -> NoReturn:
    """Runs a simulator's `main`, and exits with its status."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        sys.exit(main(sys.argv[1:]))
    except RefusedError as error:
        print(error)
        sys.exit(error.status)
    except NotModelledError as error:
        print(f"This {name} is the lab's stand-in, and does not model {error}.", file=sys.stderr)
        sys.exit(NOT_MODELLED)


def read_options(arguments: list[str], *known: str) -> Options:
    """Returns the options by their first spelling. `-i --id=` takes a value, `-cci?` may, and `-L` takes none."""
    spellings = {spelling: declaration for declaration in known for spelling in declaration.rstrip("=?").split()}
    options, rest = {}, list(arguments)
    while rest:
        given, equals, value = rest.pop(0).partition("=")
        if given not in spellings:
            raise NotModelledError(f"`{given}`. It knows {_names(known)}")
        option = spellings[given]
        if not equals and option.endswith("="):
            if not rest:
                raise RefusedError(2, f"Missing value for {given} argument.")
            value = rest.pop(0)
        elif not equals and option.endswith("?") and rest and not rest[0].startswith("-"):
            value = rest.pop(0)
        options[_names([option])] = value
    return options


def _names(options: Iterable[str]) -> str:
    return ", ".join(option.rstrip("=?").split()[0] for option in options)
