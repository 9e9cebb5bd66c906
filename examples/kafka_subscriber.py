#!/usr/bin/env python3
"""Prints each episode of congestion as it ends.

pip install confluent-kafka
examples/kafka_subscriber.py localhost:9092
"""

import json
import sys

from confluent_kafka import Consumer


def main(brokers: str, topic: str = "hopscope.congestion") -> None:
    # The group keeps its place, so a restart goes on where it stopped. An event can come twice, with one `id`.
    consumer = Consumer(
        {"bootstrap.servers": brokers, "group.id": "congestion-log", "auto.offset.reset": "earliest"}
    )
    consumer.subscribe([topic])
    try:
        while True:
            message = consumer.poll(1.0)
            if message is None:
                continue
            if message.error():
                print(message.error(), file=sys.stderr)
                continue
            event = json.loads(message.value() or b"")
            if event["reason"] == "end":
                place = f"node {event['node_id']} port {event.get('egress_port')} queue {event['queue_id']}"
                print(
                    f"{event['time']} {place}: peak {event['peak']} for {event['duration'] / 1e6:g} ms",
                    flush=True,
                )
    except KeyboardInterrupt:
        consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:] or ["localhost:9092"])
