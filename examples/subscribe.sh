#!/bin/sh
# Prints CPU predictions as JSON. grpcurl gets the schema from the server.
set -eu

address=${1:?usage: examples/subscribe.sh HOST:PORT [TLS_DIR]}
if [ $# -gt 1 ]; then
  set -- -cacert "$2/ca.pem" -cert "$2/cert.pem" -key "$2/key.pem"
else
  set -- -plaintext
fi
exec grpcurl "$@" -d '{"targets": ["TARGET_CPU"]}' "$address" tailcast.v1.Predictions/Subscribe
