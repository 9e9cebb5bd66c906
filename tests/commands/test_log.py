"""The log as JSON."""

import json

from harness import LOCAL, run


def test_every_line_is_json_from_the_first_warning_to_the_last_error(start):
    env = {"HOPSCOPE_LOG_FORMAT": "json", "HOPSCOPE_DETECT_TYPO": "1"}
    appliance = start("run", *LOCAL, "--verbose", env=env)
    appliance.wait_for("serving")
    appliance.stop()
    _ledger, *lines = map(json.loads, appliance.output.splitlines())
    assert all({"timestamp", "level", "message"} <= line.keys() for line in lines)
    assert lines[0]["level"] == "WARN" and "HOPSCOPE_DETECT_TYPO is ignored" in lines[0]["message"]

    failure = json.loads(run("config", "check", 'a"\nb', "--log-format", "json", status=2).stderr)
    assert failure["level"] == "ERROR" and failure["message"].startswith('a"\nb: ')
    assert run("config", "check", "a", env={"HOPSCOPE_LOG_FORMAT": ""}, status=2).stderr.startswith(
        "hopscope:"
    )
