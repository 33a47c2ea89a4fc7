"""Which of the job's variables reach postern, and which a script may set for later steps."""

import os
import re
from pathlib import Path

# The runner's tokens and command files, and this action's inputs.
RUNNERS_OWN = (
    r"ACTIONS_.*|(GITHUB|GH|RUNNER)_.*TOKEN|GITHUB_(ENV|OUTPUT|PATH|STATE|STEP_SUMMARY)|POSTERN_(INPUT|ACTION)_.*"
)

# Variables that tell common programs what to run or load, where their settings are, or whom to trust.
RUNS_CODE = (
    r"[A-Z0-9]*PATH|.*_(LIBRARY|CONFIG|PREFIX|MODULE|PLUGIN|INCLUDE)_?(PATH|DIR)|.*(FLAGS|OPTS|_OPTIONS|_ARGS)",
    r".*(HOME|ROOT|CONFIG|_CONF|_CONFIG_FILE|PROXY|ASKPASS|EDITOR|PAGER|COMMAND|_CMD|_WRAPPER|_CA_BUNDLE)",
    r"ENV|IFS|PS[0-4]|SHELL|ZDOTDIR|TMPDIR|TMP|TEMP|VISUAL|BROWSER|LESS(OPEN|CLOSE)|(WGET|INPUT)RC|HOSTALIASES",
    r"CC|CXX|CPP|FC|LD|AR|AS|MAKE|MAKEFILES|GZIP|VIRTUAL_ENV",
    r"GO(ENV|BIN|WORK|TOOLCHAIN|AUTH|.*CACHE.*|TMPDIR|.*SUMDB|INSECURE|PRIVATE|VCS)",
    r"(BASH|PYTHON|PERL|RUBY|RUST|JAVA|DOTNET).*",
    r"(ACTIONS|GITHUB|GH|RUNNER|INPUT|STATE|POSTERN|SUDO|LD|GLIBC|XDG|GIT|SSH|SSL|OPENSSL|CURL|DOCKER)_.*",
    r"(NODE|NPM|NVM|YARN|PNPM|COREPACK|BUN|DENO|PIP|UV|PYENV|PYTEST|CONDA|GEM|BUNDLE|RBENV|ASDF|MISE)_.*",
    r"(CARGO|CGO|GCC|CMAKE|JDK|MAVEN|GRADLE|CORECLR|PHP|LUA|TF_CLI)_.*",
)


def runs_code(name: str) -> bool:
    """Ignores case, as npm and the proxy variables do."""
    return re.fullmatch("|".join(RUNS_CODE), name.upper()) is not None


def environment(named: list[str], policies: list[str]) -> dict[str, str]:
    """Returns the step's environment without those of the runner's own variables that are not named in full.

    No pattern can then match one, in an input or in the policy. The policy is only searched for the names.
    """
    words = set(named)
    for policy in filter(Path.is_file, map(Path, policies)):
        # Without its NUL bytes, a name in UTF-16 reads as ASCII.
        text = policy.read_bytes().replace(b"\0", b"").decode("ascii", "replace")
        words.update(re.findall(r"\b\w+\b(?!\*)", re.sub(r"(?m)(^|\s)#.*", "", text)))
    return {name: value for name, value in os.environ.items() if name in words or not re.fullmatch(RUNNERS_OWN, name)}
