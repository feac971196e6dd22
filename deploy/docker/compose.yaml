# In this folder:
#   docker compose up -d
#   docker compose exec leveret cat /var/lib/leveret/admin-password
name: leveret

services:
  leveret:
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    restart: unless-stopped
    # Without the address, a port is open to the network whatever the host's firewall says.
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
    volumes:
      - data:/var/lib/leveret
    read_only: true
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges:true
      # Docker's default profile forbids io_uring.
      - seccomp=seccomp.json
    ulimits:
      memlock: 134217728
      nofile: 524288
    stop_grace_period: 1m

volumes:
  data:
