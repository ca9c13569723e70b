"""Run by a Python that has the package installed with no extra, from an empty folder, with tests/ on its path."""

import os
import subprocess
import sys
from pathlib import Path

import turnkeeper
from support.documents import docx, workbook, xlsx
from support.documents import run as word_run
from support.model_server import ModelServer, calls
from turnkeeper.files.formats import read_text

package = Path(turnkeeper.__file__).parent
assert "site-packages" in package.parts, package
assert (package / "py.typed").exists() and (package / "inspector/static/index.html").exists()
assert list((package / "evaluation/scenarios").glob("*.yaml"))

# A user's own modules with these names must not matter.
Path("graph.py").write_text("raise SystemExit('the wrong graph')")
Path("tools.py").write_text("raise SystemExit('the wrong tools')")
Path("mcp.json").write_text('{"mcpServers": {"any": {"command": "true"}}}')
server = ModelServer(calls("remember", fact="Likes tea."), "Noted.", "Tea.")


def run(*args, **variables):
    environment = os.environ | server.env | {"AGENT_DB": "agent.db"} | variables
    return subprocess.run(
        [sys.executable, "-m", "turnkeeper", *args], env=environment, capture_output=True, text=True, input=""
    )


for message, reply in (("I like tea.", "Noted."), ("What do I like?", "Tea.")):
    done = run("ask", "--session", "s", message)
    assert done.stdout.strip() == reply, done.stderr
assert "Likes tea." in str(server.requests[-1]["messages"])

# The test extra brings libraries, such as cryptography, that could hide one that a format needs.
documents = {
    "a.pdf": (Path(__file__).parents[1] / "tests/support/restricted.pdf").read_bytes(),
    "a.docx": docx(f"<w:p>{word_run('seven years')}</w:p>"),
    "a.xlsx": xlsx(workbook([["seven years"]])),
    "a.csv": "Garantie;seven years\r\nTür;Größe\r\n".encode("cp1252"),
    "a.html": b"<p>seven years",
}
for name, data in documents.items():
    assert "seven years" in read_text(name, data), name

for extra, done in {
    "local": run("ask", "Hi", AGENT_MODEL="local"),
    "postgres": run("ask", "Hi", AGENT_DB="postgresql://127.0.0.1:1/none"),
    "mcp": run("ask", "Hi", AGENT_MCP_CONFIG="mcp.json"),
    "embeddings": run("recall", "tea", AGENT_EMBEDDINGS="local"),
    "server": run("serve"),
}.items():
    assert done.returncode and f"[{extra}]" in done.stderr and "Traceback" not in done.stderr, (extra, done.stderr)
print("The bare install holds a conversation, reads each format, and names each missing extra.")
