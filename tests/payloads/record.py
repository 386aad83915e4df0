"""Prints records.json: one order as other people's serializers write it, and the schemas that they registered.

pip install 'confluent-kafka[avro,protobuf,json,schemaregistry]' grpcio-tools cloudevents
python record.py > records.json
"""

import base64
import importlib
import io
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path
from typing import Any

import fastavro
from cloudevents.v1.http import CloudEvent
from cloudevents.v1.kafka import to_binary, to_structured
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

SCHEMAS = Path(__file__).parent / "schemas"
TIME = datetime(2026, 1, 5, 9, 0, 0, 250_000, UTC)
ORDER = {"ts": TIME, "order_id": 2**53 + 1, "total": {"amount": Decimal("-12.50"), "currency": "USD"}, "tags": ["é"]}
AS_JSON = ORDER | {"ts": TIME.isoformat(), "total": {"amount": -12.5, "currency": "USD"}}
IN_HEADER = {"schema.id.serializer": header_schema_id_serializer}

registry = SchemaRegistryClient.new_client({"url": "mock://"})
records: dict[str, dict[str, Any]] = {}


def keep(name: str, value: bytes, key: bytes | None = None, headers: Iterable[tuple[str, bytes]] = ()) -> None:
    def text(data: bytes) -> str:
        return base64.b64encode(data).decode()

    records[name] = {
        "value": text(value),
        "key": key and text(key),
        "headers": {header: text(data) for header, data in headers},
    }


def serialize(name: str, serializer: Any, value: object, key: tuple[Any, object] | None = None) -> None:
    headers: list[Any] = []
    key_bytes = key[0](key[1], SerializationContext(name, MessageField.KEY, headers)) if key else None
    keep(name, serializer(value, SerializationContext(name, MessageField.VALUE, headers)), key_bytes, headers)


def record_avro() -> None:
    first = json.loads((SCHEMAS / "order.avsc").read_text())
    second = first | {"fields": [{"name": "channel", "type": ["null", "string"], "default": None}, *first["fields"]]}
    shop = {"type": "record", "name": "Shop", "fields": [{"name": "shop", "type": "string"}]}

    def avro(schema: object, conf: dict[str, Any] | None = None) -> Any:
        return AvroSerializer(registry, json.dumps(schema), conf=conf)

    serialize("avro", avro(first), ORDER, (avro("string"), "north"))
    serialize("avro-second-version", avro(second), ORDER | {"channel": "web"}, (avro(shop), {"shop": "north"}))
    serialize("avro-id-in-header", avro(first, IN_HEADER), ORDER, (avro("string", IN_HEADER), "north"))

    ts, order_id, total, tags = first["fields"]
    registry.register_schema("shop/money", Schema(json.dumps(total["type"] | {"namespace": "shop"}), "AVRO"))
    referring = first | {"fields": [ts, order_id, total | {"type": "shop.Money"}, tags]}
    schema = Schema(json.dumps(referring), "AVRO", [SchemaReference("shop.Money", "shop/money", 1)])
    serialize("avro-with-reference", AvroSerializer(registry, schema), ORDER)

    plain = io.BytesIO()
    fastavro.schemaless_writer(plain, fastavro.parse_schema(first), ORDER)
    keep("avro-plain", plain.getvalue())


def record_protobuf(scratch: str) -> None:
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{SCHEMAS}", f"--python_out={scratch}"]
    subprocess.run([*protoc, "money.proto", "order.proto"], check=True)
    sys.path.insert(0, scratch)
    messages = importlib.import_module("order_pb2")
    fields = {"ts": TIME, "order_id": ORDER["order_id"], "total": AS_JSON["total"]}
    order, nested = messages.Order(**fields, tags=ORDER["tags"]), messages.Desk.Order(**fields)
    for name, message in [("protobuf", order), ("protobuf-nested", nested)]:
        serialize(name, ProtobufSerializer(type(message), registry), message)
        serialize(f"{name}-id-in-header", ProtobufSerializer(type(message), registry, IN_HEADER), message)
        keep(f"{name}-plain", message.SerializeToString())


def record_json() -> None:
    schema = json.dumps({"title": "Order", "type": "object"})
    serialize("json", JSONSerializer(schema, registry), AS_JSON)
    serialize("json-id-in-header", JSONSerializer(schema, registry, conf=IN_HEADER), AS_JSON)
    attributes = {"id": "1", "source": "/shop", "type": "order", "time": TIME.isoformat()}
    event = CloudEvent(attributes | {"datacontenttype": "application/json"}, AS_JSON)
    for name, message in [("cloud-event-binary", to_binary(event)), ("cloud-event-structured", to_structured(event))]:
        value = message.value
        keep(name, value.encode() if isinstance(value, str) else value, headers=message.headers.items())


def answers() -> dict[str, Any]:
    """What a registry answers, by path."""
    found = {}
    for subject in sorted(registry.get_subjects()):
        for number in registry.get_versions(subject):
            it = registry.get_version(subject, number)
            for path in [
                f"schemas/ids/{it.schema_id}",
                f"schemas/guids/{it.guid}",
                f"subjects/{subject}/versions/{number}",
            ]:
                found[f"/{path}"] = it.schema.to_dict()
    return found


with tempfile.TemporaryDirectory() as directory:
    record_avro()
    record_protobuf(directory)
    record_json()
writers = {name: version(name) for name in ["confluent-kafka", "cloudevents", "fastavro", "protobuf"]}
print(json.dumps({"writers": writers, "records": records, "registry": answers()}, indent=1))
