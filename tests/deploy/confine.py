"""Runs a command under the system call filter of a systemd unit or of a seccomp profile.

    confine.py FILE COMMAND...

A call that the filter refuses kills the command, so that none can fail unnoticed.
"""

import errno
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import seccomp


def expand(name):
    """The calls that a name in SystemCallFilter= stands for."""
    if not name.startswith("@"):
        return {name}
    listing = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True)
    members = re.findall(r"^ +([@\w-]+)$", listing, re.MULTILINE)
    return set().union(*map(expand, members))


def rules_of_unit(text):
    allowed = expand("@default")
    for denies, names in re.findall(r"^SystemCallFilter=(~?)(.*)$", text, re.MULTILINE):
        calls = set().union(*map(expand, names.split()))
        allowed = allowed - calls if denies else allowed | calls
    return [(seccomp.ALLOW, name, []) for name in allowed]


def condition(argument):
    compare = getattr(seccomp, argument["op"].removeprefix("SCMP_CMP_"))
    return seccomp.Arg(argument["index"], compare, argument["value"], argument.get("valueTwo", 0))


def rules_of_profile(text):
    profile = json.loads(text)
    # The one call that is meant to be refused. libc falls back to clone only after ENOSYS.
    assert profile["defaultErrnoRet"] == errno.ENOSYS
    yield seccomp.ERRNO(errno.ENOSYS), "clone3", []
    for rule in profile["syscalls"]:
        assert rule["action"] == "SCMP_ACT_ALLOW"
        for name in rule["names"]:
            yield seccomp.ALLOW, name, [condition(argument) for argument in rule.get("args", [])]


def main():
    path, command = Path(sys.argv[1]), sys.argv[2:]
    rules_of = rules_of_profile if path.suffix == ".json" else rules_of_unit
    confinement = seccomp.SyscallFilter(seccomp.KILL_PROCESS)
    for action, name, conditions in rules_of(path.read_text()):
        # Both formats skip the calls of other architectures.
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
            confinement.add_rule(action, name, *conditions)
    confinement.load()
    os.execvp(command[0], command)


main()
