"""Stands in for Grafana: it sends the committed queries to a real InfluxDB as Grafana's source code does."""

import json
import re
from dataclasses import dataclass

from harness import ROOT, Influx

FOLDER = ROOT / "dashboards"
BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("json/*.json"))}
(RULE_GROUP,) = json.loads((FOLDER / "provisioning/alerting/hopscope.json").read_text())["groups"]
RULES = {rule["uid"].removeprefix("hopscope-"): rule for rule in RULE_GROUP["rules"]}
QUEUE_TAGS = {"node": "node_id", "port": "egress_port", "queue": "queue_id"}
SECOND = 10**9


def interpolate(query, values):
    """`values` holds text, or lists of it. None is All, whose custom value Grafana does not escape."""

    def as_regex(match):
        value = values[match[1]]
        if value is None:
            return ".*"
        texts = [value] if isinstance(value, str) else value
        escaped = [re.sub(r"[\\^$*+?.()|\[\]{}/]", r"\\\g<0>", text) for text in texts]
        return escaped[0] if len(escaped) == 1 else f"({'|'.join(escaped)})"

    others = set(re.findall(r"\$\w+|\$\{.*?\}", re.sub(r"\$\{\w+:regex\}", "", query)))
    assert others <= {"$timeFilter", "$__interval"}, f"not escaped: {others}"
    return re.sub(r"\$\{(\w+):regex\}", as_regex, query)


@dataclass(frozen=True)
class View:
    """A database as a browser sees it at one moment."""

    influx: Influx
    now_ns: int

    def ask(self, query, values=None, seconds=300, interval="1s"):
        end = self.now_ns // 10**6
        query = query.replace("${__from}", str(end - seconds * 1000)).replace("${__to}", str(end))
        query = interpolate(query, values).replace("$__interval", interval).replace("now()", f"{end}ms")
        period = f"time >= {end - seconds * 1000}ms and time <= {end}ms"
        return Result(query, self.influx.rows(query.replace("$timeFilter", period)))

    def panel(self, panel, values):
        (target,) = panel["targets"]
        # Grafana divides the period by the panel's width in points, within the panel's lower limit.
        interval = panel.get("interval", "1ms").replace("1ms", "500ms")
        return self.ask(target["query"], values, int(panel.get("timeFrom", "300s")[:-1]), interval)

    def firing(self, rule):
        """The labels of each instance whose condition holds."""
        query, reduce, threshold = (stage["model"] for stage in rule["data"])
        assert (reduce["expression"], reduce["reducer"]) == (query["refId"], "last")
        assert (threshold["expression"], threshold["refId"]) == (reduce["refId"], rule["condition"])
        evaluator = threshold["conditions"][0]["evaluator"]
        passes = {"gt": float.__gt__, "lt": float.__lt__}[evaluator["type"]]
        result = self.ask(query["query"], seconds=rule["data"][0]["relativeTimeRange"]["from"])
        if not result.rows:
            return []
        # Grafana refuses two series with the same labels.
        (column,) = result.fields
        assert set(re.findall(r"\.Labels\.(\w+)", rule["annotations"]["summary"])) <= result.tags
        last = {tuple((tag, row[tag]) for tag in sorted(result.tags)): row[column] for row in result.rows}
        return [
            dict(labels) for labels, value in last.items() if passes(float(value), evaluator["params"][0])
        ]

    def alerts(self, rule):
        """Those of `firing` that also held at each evaluation of the rule's pending period."""
        earlier = range(0, seconds_in(rule["for"]) + 1, seconds_in(RULE_GROUP["interval"]))
        now, *before = (View(self.influx, self.now_ns - ago * SECOND).firing(rule) for ago in earlier)
        return [labels for labels in now if all(labels in firing for firing in before)]


def seconds_in(duration):
    return int(duration[:-1]) * {"s": 1, "m": 60}[duration[-1]]


def summary(rule, labels):
    """As much of Go's templates as the rules use. Grafana prints "[no value]" for a label that is absent."""
    text, is_shown = "", [True]
    for literal, action in re.findall(r"(.*?)(?:\{\{ (.*?) \}\}|$)", rule["annotations"]["summary"]):
        text += literal * all(is_shown)
        if action.startswith("if "):
            is_shown.append(bool(labels.get(action.removeprefix("if .Labels."))))
        elif action == "else":
            is_shown[-1] = not is_shown[-1]
        elif action == "end":
            is_shown.pop()
        elif action and all(is_shown):
            text += labels.get(action.removeprefix(".Labels."), "[no value]")
    assert is_shown == [True]
    return text


class Result:
    """The tags of the GROUP BY become labels of a time series, and columns of a table."""

    def __init__(self, query, rows):
        self.rows = rows
        outermost = re.search(r"GROUP BY ((?:time\(\w+\)|[\w, ])+?)(?: fill\(\w+\))?$", query)
        self.tags = set(outermost[1].split(", ") if outermost else []) & set(rows[0] if rows else [])
        self.filled = {column for row in rows for column, value in row.items() if value not in (None, "")}
        self.fields = set(rows[0] if rows else []) - self.tags - {"time"}
        self.table_columns = self.tags | self.fields | {"Time"}


def values_under(node, key):
    if isinstance(node, dict):
        yield from [node[key]] if key in node else []
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from values_under(child, key)


def panel_titled(name, title):
    (panel,) = (panel for panel in BOARDS[name]["panels"] if panel["title"] == title)
    return panel


def total_of(view, board, title, **values):
    result = view.panel(panel_titled(board, title), values)
    return sum(row[field] or 0 for row in result.rows for field in result.fields)


def options_of(view, variable, values):
    """What a picker shows, by the value that it stands for."""
    pattern = variable.get("regex", "/(?<text>(?<value>.*))/")[1:-1].replace("(?<", "(?P<")
    matches = (re.search(pattern, row["value"]) for row in view.ask(variable["query"], values).rows)
    return {match["value"]: match["text"] for match in matches}


def defaults(view, board):
    """What each variable holds when a dashboard opens."""
    values = {}
    for variable in board["templating"].get("list", []):
        if variable["type"] == "textbox":
            values[variable["name"]] = variable["current"]["value"]
            continue
        options = list(options_of(view, variable, values))
        assert options, variable["query"]
        if variable.get("includeAll"):
            assert (variable["current"]["value"], variable["allValue"]) == (["$__all"], ".*")
        values[variable["name"]] = None if variable.get("includeAll") else options[0]
    return values


def losses_of_absent_stages():
    """The titles by counter. One process has no delivery stage, and an archive only once that has something to count."""
    by_stage = json.loads((FOLDER / "generator/losses.json").read_text())
    return by_stage["delivery"] | by_stage["archive"]


def usual_panels(name):
    """Leaves out those that need spread flows, or congestion that lasts until a refresh, as the demo's seldom does."""
    unusual = ("Standing queues", "Path sets", "Dead links")
    return [panel for panel in BOARDS[name]["panels"] if panel["title"] not in unusual]


def check_panels(view, name, unknown=frozenset(), panels=None):
    """`unknown` holds columns that the input cannot fill."""
    values, unknown = defaults(view, BOARDS[name]), unknown | set(losses_of_absent_stages().values())
    # The demo's queues are filled by a few flows each.
    unknown |= set() if panels else {"culprit_groups", "path_set"}
    for panel in panels or usual_panels(name):
        result, (target,), title = view.panel(panel, values), panel["targets"], panel["title"]
        # A sink's error is empty while all is well.
        assert result.rows and result.tags | result.fields <= result.filled | {"error"} | unknown, title
        urls = " ".join(values_under(panel, "url"))
        columns = {override["matcher"]["options"] for override in panel["fieldConfig"]["overrides"]}
        columns |= set(re.findall(r"__data\.fields\.(\w+)", urls))
        labels = set(re.findall(r"(?:__field\.labels\.|\$tag_)(\w+)", f"{urls} {target.get('alias')}"))
        if panel["type"] == "table":
            (organize,) = (step["options"] for step in panel["transformations"])
            assert set(organize["indexByName"]) | set(organize["excludeByName"]) == result.table_columns, (
                title
            )
            assert columns == set(organize["indexByName"]), title
        elif panel["type"] == "nodeGraph":
            assert target["refId"] == "edges"
            assert columns | {"id", "source", "target", "mainstat"} <= result.table_columns
            assert len({row["id"] for row in result.rows if " " not in row["id"]}) == len(result.rows)
            assert len({row["source"] for row in result.rows}) == 20
        else:
            assert target["resultFormat"] == "time_series" and not columns and labels <= result.tags, title
            # An empty series would still take a place in the legend.
            cells = [
                ([row[tag] for tag in result.tags], row, f)
                for row in result.rows
                for f in result.fields - unknown
            ]
            drawn = {(*tags, field) for tags, row, field in cells if row[field] is not None}
            assert drawn == {(*tags, field) for tags, _, field in cells}, title
            continue
        assert target["resultFormat"] == "table" and not labels, title
