groups:
  - name: leveret
    rules:
      - alert: LeveretDown
        expr: up{job="leveret"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The broker does not answer, or refuses Prometheus's login.

      - alert: LeveretRestarting
        expr: changes(process_start_time_seconds{job="leveret"}[15m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: The broker keeps restarting. The end of its log says why.

      - alert: LeveretPublishersBlocked
        expr: leveret_disk_alarm == 1
        labels: {severity: critical}
        annotations:
          summary: The disk is nearly full, so publishers are blocked.

      - alert: LeveretQueueStalled
        expr: sum without (shard) (leveret_queues_stalled) > 0
        labels: {severity: critical}
        annotations:
          summary: A queue cannot read its messages. The log names the file.

      - alert: LeveretDiskFilling
        expr: predict_linear(leveret_disk_free_bytes[1h], 4 * 3600) < leveret_disk_free_min_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: At this rate, publishers will be blocked within four hours.

      - alert: LeveretOpenFilesRunningOut
        expr: process_open_fds{job="leveret"} / process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 80% of the open files are in use. Look for a client that leaks connections.

      - alert: LeveretShardSaturated
        expr: rate(leveret_shard_busy_seconds_total[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Shard {{ $labels.shard }} is over 90% busy. Move a queue, or split it.

      - alert: LeveretSyncsSlow
        expr: rate(leveret_shard_sync_seconds_total[5m]) / rate(leveret_shard_syncs_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A sync takes over 100 ms on shard {{ $labels.shard }}, and confirms wait for it.

      - alert: LeveretMessagesUnroutable
        expr: sum without (shard) (increase(leveret_messages_unroutable_dropped_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages match no binding, and are dropped.

      - alert: LeveretDeadLettersDropped
        expr: sum without (shard) (increase(leveret_dead_letters_dropped_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Dead letters have nowhere to go, and are dropped.

      - alert: LeveretQueueUnconsumed
        expr: leveret_queue_messages_ready > 0 unless leveret_queue_consumers > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.queue }} has messages and no consumer.

      - alert: LeveretBacklogGrowing
        expr: leveret_queue_messages_ready > 10000 and deriv(leveret_queue_messages_ready[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The consumers of queue {{ $labels.queue }} do not keep up.
