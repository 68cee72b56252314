"""The files of the programs that run on a node."""

from pathlib import Path

_FOLDER = Path(__file__).parent
TOOLS_AGENT = _FOLDER / "tools_agent.py"
LOG_AGENTS = (TOOLS_AGENT, _FOLDER / "log_table_agent.py", _FOLDER / "log_agent.py")
AGENT = _FOLDER / "agent.py"
