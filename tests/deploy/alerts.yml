# For `promtool test rules`: every alert fires for a broker in trouble, and none for a sound one.
rule_files: [../../deploy/monitoring/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a sound broker
    interval: 1m
    input_series:
      - {series: 'up{job="leveret"}', values: 1x60}
      - {series: 'up{job="other"}', values: 0x60}
      - {series: 'process_start_time_seconds{job="leveret"}', values: 1x54 2x5}
      - {series: 'process_open_fds{job="leveret"}', values: 70x60}
      - {series: 'process_max_fds{job="leveret"}', values: 100x60}
      - {series: leveret_disk_alarm, values: 0x60}
      - {series: leveret_disk_free_bytes, values: 1000-1x60}
      - {series: leveret_disk_free_min_bytes, values: 100x60}
      - {series: 'leveret_queues_stalled{shard="0"}', values: 0x60}
      - {series: 'leveret_shard_busy_seconds_total{shard="0"}', values: 0+48x60}
      - {series: 'leveret_shard_sync_seconds_total{shard="0"}', values: 0+5x60}
      - {series: 'leveret_shard_syncs_total{shard="0"}', values: 0+100x60}
      - {series: 'leveret_shard_sync_seconds_total{shard="1"}', values: 0x60}
      - {series: 'leveret_shard_syncs_total{shard="1"}', values: 0x60}
      - {series: 'leveret_messages_unroutable_dropped_total{shard="0"}', values: 5x60}
      - {series: 'leveret_dead_letters_dropped_total{shard="0"}', values: 5x60}
      - {series: 'leveret_queue_messages_ready{queue="draining"}', values: 90000-100x60}
      - {series: 'leveret_queue_consumers{queue="draining"}', values: 1x60}
      - {series: 'leveret_queue_messages_ready{queue="unused"}', values: 0x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 60m, exp_samples: []}

  - name: a broker in trouble
    interval: 1m
    input_series:
      - {series: 'up{job="leveret"}', values: 0x60}
      - {series: 'process_start_time_seconds{job="leveret"}', values: 1x55 2 3 4 4 4}
      - {series: 'process_open_fds{job="leveret"}', values: 90x60}
      - {series: 'process_max_fds{job="leveret"}', values: 100x60}
      - {series: leveret_disk_alarm, values: 1x60}
      - {series: leveret_disk_free_bytes, values: 1000-5x60}
      - {series: leveret_disk_free_min_bytes, values: 100x60}
      - {series: 'leveret_queues_stalled{shard="0"}', values: 1x60}
      - {series: 'leveret_shard_busy_seconds_total{shard="0"}', values: 0+58x60}
      - {series: 'leveret_shard_sync_seconds_total{shard="0"}', values: 0+20x60}
      - {series: 'leveret_shard_syncs_total{shard="0"}', values: 0+100x60}
      - {series: 'leveret_messages_unroutable_dropped_total{shard="0"}', values: 0x55 1x4}
      - {series: 'leveret_dead_letters_dropped_total{shard="0"}', values: 0x55 1x4}
      - {series: 'leveret_queue_messages_ready{queue="growing"}', values: 20000+100x60}
      - {series: 'leveret_queue_consumers{queue="growing"}', values: 1x60}
      - {series: 'leveret_queue_messages_ready{queue="forsaken"}', values: 1x60}
      - {series: 'leveret_queue_consumers{queue="forsaken"}', values: 0x60}
    promql_expr_test:
      - expr: sum by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="LeveretDown"}', value: 1}
          - {labels: '{alertname="LeveretRestarting"}', value: 1}
          - {labels: '{alertname="LeveretPublishersBlocked"}', value: 1}
          - {labels: '{alertname="LeveretQueueStalled"}', value: 1}
          - {labels: '{alertname="LeveretDiskFilling"}', value: 1}
          - {labels: '{alertname="LeveretOpenFilesRunningOut"}', value: 1}
          - {labels: '{alertname="LeveretShardSaturated"}', value: 1}
          - {labels: '{alertname="LeveretSyncsSlow"}', value: 1}
          - {labels: '{alertname="LeveretMessagesUnroutable"}', value: 1}
          - {labels: '{alertname="LeveretDeadLettersDropped"}', value: 1}
          - {labels: '{alertname="LeveretQueueUnconsumed", queue="forsaken"}', value: 1}
          - {labels: '{alertname="LeveretBacklogGrowing", queue="growing"}', value: 1}
