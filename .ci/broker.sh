#!/usr/bin/env bash
# For other scripts to source: starts and stops $binary, with a scratch folder and free ports.

scratch=$(mktemp -d)
log=$scratch/broker.log
broker=

clean_up() {
  [[ -z $broker ]] || kill -KILL "$broker" 2>/dev/null || true
  rm -rf "$scratch"
}
trap clean_up EXIT

# Prints the port of the listener named $1, from the broker's "ready" line.
port_of() {
  sed -nE "/ ready /s/.* $1=127\.0\.0\.1:([0-9]+).*/\1/p" "$log"
}

# Takes the number of shards, and then any flags.
start_broker() {
  rm -rf "$scratch/data"
  : >"$log"
  "${binary:?}" --amqp-listen 127.0.0.1:0 --http-listen 127.0.0.1:0 --data-dir "$scratch/data" \
    --shards "$1" --log-level info --log-format text "${@:2}" 2>>"$log" &
  broker=$!
  for _ in {1..300}; do
    [[ -z $(port_of amqp) ]] || return 0
    kill -0 "$broker" 2>/dev/null || break
    sleep 0.1
  done
  echo "the broker did not start"
  return 1
}

# Fails unless the broker was still running, and stops cleanly.
stop_broker() {
  local status=0
  kill -TERM "$broker" 2>/dev/null || status=1
  timeout 30 tail --pid="$broker" --sleep-interval=0.1 -f /dev/null || kill -KILL "$broker"
  wait "$broker" || status=$?
  broker=
  ((status == 0)) || echo "the broker did not stop cleanly: status $status"
  return "$status"
}
