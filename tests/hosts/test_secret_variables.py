"""A client that is given only an entry's `target()` knows which of its values came from variables."""

import json
import sys

import pytest

from sansmcp import MCPError, SyncClient, load_config
from sansmcp.testing import ScriptedServer

VALUE = "north-harbour-office"  # nothing about it suggests a secret


@pytest.mark.parametrize("kind", ["command", "url"])
def test_its_errors_name_the_variable_instead(kind, tmp_path):
    with ScriptedServer().listening() as url:
        entries = {
            "command": {"command": sys.executable, "args": ["-c", "import sys; sys.exit(sys.argv[1])", "${PLACE}"]},
            "url": {"url": url + "/${PLACE}"},
        }
        (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
        entry = load_config(file, "claude-code", environ={"PLACE": VALUE})[kind]
        with pytest.raises(MCPError) as caught, SyncClient(entry.target(), max_restarts=0):
            pass
    assert "${PLACE}" in str(caught.value) and VALUE not in str(caught.value)
