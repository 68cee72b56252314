"""The entry point of the fabric stage. Its code is imported when it is first needed."""

from pathlib import Path

from lifecycle.sdk.stage import Stage, StageCode


def _code() -> StageCode:
    from lifecycle.stages.fabric.stage import BEHAVIOUR

    return BEHAVIOUR


STAGE = Stage.from_folder(Path(__file__).parent, _code)
