#!/usr/bin/env python3
"""Prints each node's CPU forecast for 15 s ahead, and each group's total.

Usage: examples/subscribe.py HOST:PORT [TLS_DIR]
Needs: pip install grpcio grpcio-tools
"""

import sys
import time
from pathlib import Path

import grpc

# grpc compiles the schema as it loads it, and looks for it on the module path.
sys.path.append(str(Path(__file__).resolve().parent.parent / "proto"))
messages, services = grpc.protos_and_services("tailcast/v1/predictions.proto")


def connect(address: str, tls: str | None = None) -> grpc.Channel:
    if tls is None:
        return grpc.insecure_channel(address)
    pems = [Path(tls, name).read_bytes() for name in ("ca.pem", "key.pem", "cert.pem")]
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*pems))


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    stub = services.PredictionsStub(connect(*sys.argv[1:]))
    request = messages.SubscribeRequest(targets=[messages.TARGET_CPU], totals=True)
    dependable = (messages.STATE_LEARNING, messages.STATE_FORECASTING)
    for prediction in stub.Subscribe(request):
        source = f"{prediction.node or 'total'}/{prediction.service}"
        has_expired = prediction.expires.ToMilliseconds() < time.time() * 1000
        if has_expired or prediction.state not in dependable:
            print(f"{source}: {messages.State.Name(prediction.state)}", flush=True)
            continue
        for forecast in prediction.forecasts:
            if forecast.horizon_seconds == 15:
                band = f"{forecast.p10:.2f} to {forecast.p90:.2f}"
                print(f"{source}: cpu in 15 s {forecast.p50:.2f} ({band})", flush=True)


if __name__ == "__main__":
    main()
