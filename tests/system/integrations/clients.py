"""Calls the aggregator as KEDA does and the agent as Envoy does, without tailcast's .proto files.

Usage: clients.py fresh|stale AGGREGATOR ORCA
The group `shop` must be one core, half busy with 50 requests a second.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Field = descriptor_pb2.FieldDescriptorProto

# The peers' field numbers. A map is, on the wire, a repeated pair.
MESSAGES = {
    "Pair": ["string key 1", "string value 2"],
    "ScaledObjectRef": [
        "string name 1",
        "string namespace 2",
        "*Pair scalerMetadata 3",
    ],
    "IsActiveResponse": ["bool result 1"],
    "MetricSpec": [
        "string metricName 1",
        "int64 targetSize 2",
        "double targetSizeFloat 3",
    ],
    "GetMetricSpecResponse": ["*MetricSpec metricSpecs 1"],
    "GetMetricsRequest": ["ScaledObjectRef scaledObjectRef 1", "string metricName 2"],
    "MetricValue": [
        "string metricName 1",
        "int64 metricValue 2",
        "double metricValueFloat 3",
    ],
    "GetMetricsResponse": ["*MetricValue metricValues 1"],
    "Duration": ["int64 seconds 1", "int32 nanos 2"],
    "OrcaLoadReportRequest": [
        "Duration report_interval 1",
        "*string request_cost_names 2",
    ],
    "NamedMetric": ["string key 1", "double value 2"],
    "OrcaLoadReport": [
        "double cpu_utilization 1",
        "double mem_utilization 2",
        "double rps_fractional 6",
        "double eps 7",
        "*NamedMetric named_metrics 8",
        "double application_utilization 9",
    ],
}


def build_types() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="peers.proto", syntax="proto3")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for spelled_type, field_name, number in map(str.split, fields):
            label = Field.LABEL_REPEATED if spelled_type.startswith("*") else Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number), label=label)
            if (kind := spelled_type.lstrip("*")) in MESSAGES:
                field.type, field.type_name = Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(Field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in MESSAGES
    }


TYPES = build_types()


def call(channel: grpc.Channel, path: str, request: Any, reply: str) -> Any:
    start = channel.unary_stream if "/Stream" in path else channel.unary_unary
    method = start(path, type(request).SerializeToString, TYPES[reply].FromString)
    return method(request, timeout=120, wait_for_ready=True)


def refusal(attempt: Callable[[], Any]) -> grpc.StatusCode:
    try:
        answer = attempt()
    except grpc.RpcError as error:
        return error.code()
    raise AssertionError(f"expected an error, not {answer}")


class Keda:
    def __init__(self, channel: grpc.Channel, **changes: str) -> None:
        metadata = {
            "scalerAddress": "tailcast:7450",
            "group": "shop",
            "targetValue": "20.5",
        } | changes
        pairs = [{"key": key, "value": value} for key, value in metadata.items()]
        self.object = TYPES["ScaledObjectRef"](
            name="shop", namespace="default", scalerMetadata=pairs
        )
        self.channel = channel

    def ask(self, method: str, reply: str, request: Any = None) -> Any:
        return call(
            self.channel,
            f"/externalscaler.ExternalScaler/{method}",
            request or self.object,
            reply,
        )

    def spec(self) -> Any:
        return self.ask("GetMetricSpec", "GetMetricSpecResponse").metricSpecs[0]

    def metric(self) -> Any:
        request = TYPES["GetMetricsRequest"](
            scaledObjectRef=self.object, metricName=self.spec().metricName
        )
        return self.ask("GetMetrics", "GetMetricsResponse", request).metricValues[0]

    def is_active(self) -> bool:
        return bool(self.ask("IsActive", "IsActiveResponse").result)

    def first_streamed(self) -> bool:
        return bool(next(self.ask("StreamIsActive", "IsActiveResponse")).result)


def check_orca(channel: grpc.Channel) -> None:
    request = TYPES["OrcaLoadReportRequest"](
        report_interval={"seconds": 2}, request_cost_names=["unknown"]
    )
    reports = call(
        channel,
        "/xds.service.orca.v3.OpenRcaService/StreamCoreMetrics",
        request,
        "OrcaLoadReport",
    )
    assert next(reports).ByteSize() == 0, "an agent that is warming up must report nothing"
    report = next(report for report in reports if report.ByteSize())
    print(report)
    assert 35 < report.rps_fractional < 65 and report.eps == 0
    assert 70 < report.rps_fractional / report.application_utilization < 140, (
        "the core serves 100 a second"
    )
    assert report.cpu_utilization > 0
    assert report.named_metrics[0].value >= report.application_utilization

    started = time.monotonic()
    next(reports), next(reports)
    assert time.monotonic() - started > 2.5, "reports must keep to the interval"
    reports.cancel()

    elsewhere = "/tailcast.v1.Predictions/Subscribe"
    assert (
        refusal(lambda: call(channel, elsewhere, request, "OrcaLoadReport"))
        == grpc.StatusCode.UNIMPLEMENTED
    )


def check_keda(channel: grpc.Channel) -> None:
    keda = Keda(channel)
    spec, metric = keda.spec(), keda.metric()
    print(spec, metric)
    assert (spec.targetSize, spec.targetSizeFloat) == (20, 20.5)
    assert metric.metricName == spec.metricName
    assert 45 < metric.metricValueFloat < 150
    assert 0 <= metric.metricValue - metric.metricValueFloat < 1
    assert 0.4 < Keda(channel, target="cpu", horizonSeconds="15").metric().metricValueFloat < 2
    assert keda.is_active() and keda.first_streamed()

    idle = Keda(channel, activationValue="1000")
    assert not idle.is_active() and not idle.first_streamed()
    assert refusal(Keda(channel, group="other").metric) == grpc.StatusCode.NOT_FOUND
    assert refusal(Keda(channel, targetValue="many").spec) == grpc.StatusCode.INVALID_ARGUMENT


def main() -> None:
    expectation, aggregator, orca = sys.argv[1:]
    options = [("grpc.enable_http_proxy", 0)]
    channel = grpc.insecure_channel(aggregator, options)
    if expectation == "fresh":
        check_orca(grpc.insecure_channel(orca, options))
        check_keda(channel)
    else:
        keda = Keda(channel)
        for attempt in (keda.metric, keda.is_active, keda.first_streamed):
            assert refusal(attempt) == grpc.StatusCode.UNAVAILABLE


if __name__ == "__main__":
    main()
