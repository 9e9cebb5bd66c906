"""The pickers at the top of a dashboard, each with the condition that applies it.

A variable enters a query only inside a regular expression, and only as `${name:regex}`. Without that format,
the data source leaves unescaped any text that starts with a digit. Something must also stand between the
variable and the closing slash, or InfluxQL would take a final backslash as escaping that slash.
"""

from grafana_foundation_sdk.builders.dashboard import QueryVariable, TextBoxVariable
from grafana_foundation_sdk.models.dashboard import VariableOption, VariableRefresh, VariableSort

from .influxql import DATA_SOURCE, FROM_DTA


def _is_chosen(tag: str, variable: str) -> str:
    return f"{tag} =~ /^${{{variable}:regex}}$/"


AT_NODE = _is_chosen("node_id", "node")
AT_PORT = _is_chosen("egress_port", "port")
AT_QUEUE = _is_chosen("queue_id", "queue")
FOR_REASON = _is_chosen("drop_reason", "reason")
OF_COLLECTOR = _is_chosen("collector", "collector")
FROM_NODE = _is_chosen("source", "node")
TOUCHES_NODE = f"({FROM_NODE} OR {_is_chosen('target', 'node')})"
THROUGH_NODE = r"path =~ /\b${node:regex}\b/"
# Whole words, so that 10.1.1.1 does not find 10.1.1.10. Empty text finds every flow.
OF_FLOW = (
    r"(flow =~ /(\b|\W)${flow:regex}(\b|\W)/ "
    f"OR {_is_chosen('src_name', 'flow')} OR {_is_chosen('dst_name', 'flow')})"
)
OF_SET = "path_set =~ /^${set:regex}.*/"


def _one_of(name: str, label: str, query: str) -> QueryVariable:
    return (
        QueryVariable(name)
        .label(label)
        .datasource(DATA_SOURCE)
        .query(query)
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.NATURAL_ASC)
    )


def _any_of(name: str, label: str, query: str) -> QueryVariable:
    # Not the list of values: that would leave out new ones, and points that lack the tag.
    everything = VariableOption(text=["All"], value=["$__all"])
    return _one_of(name, label, query).multi(True).include_all(True).all_value(".*").current(everything)


def node() -> QueryVariable:
    """It shows `spine-7 (107)` or `node 107`, and stands for the ID, which a new name does not change."""
    query = (
        "SELECT last(node_label) AS value FROM path_node, node_statistics WHERE $timeFilter GROUP BY node_id"
    )
    return _any_of("node", "Switch", query).regex(r"/^(?<text>.*\D(?<value>\d+)\)?)$/")


def port(measurement: str) -> QueryVariable:
    query = f"SHOW TAG VALUES FROM {measurement} WITH KEY = egress_port WHERE {AT_NODE}"
    return _any_of("port", "Egress port", query)


def queue(measurement: str = "queue_occupancy") -> QueryVariable:
    query = f"SHOW TAG VALUES FROM {measurement} WITH KEY = queue_id WHERE {AT_NODE} AND {AT_PORT}"
    return _any_of("queue", "Queue", query)


def drop_reason() -> QueryVariable:
    return _any_of("reason", "Reason", 'SHOW TAG VALUES FROM "drop" WITH KEY = drop_reason')


def collector() -> QueryVariable:
    return _one_of(
        "collector", "Collector", f"SHOW TAG VALUES FROM ledger WITH KEY = collector WHERE {FROM_DTA}"
    )


def path_set() -> TextBoxVariable:
    return (
        TextBoxVariable("set")
        .label("Path set")
        .description("The ID of a set of paths, or its beginning")
        .default_value("")
        .current(VariableOption(text="", value=""))
    )


def flow() -> TextBoxVariable:
    return (
        TextBoxVariable("flow")
        .label("Flow")
        .description(
            "Any whole part of a flow, such as 10.1.2.3, :443, qp 45 or udp 10.1.2.3:4000 > 10.2.1.9:80, "
            "or the name of one of its ends"
        )
        .default_value("")
        .current(VariableOption(text="", value=""))
    )
