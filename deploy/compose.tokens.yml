# Adds a tokens file to docker-compose.yml. docs/tokens.md gives the command.
# The folder is mounted, because a mounted file goes stale once an editor replaces it.
x-tokens: &tokens
  environment:
    FLOWTIME_TOKEN: ${FLOWTIME_TOKEN:?set it, since Prometheus and the simulators use it}
    FLOWTIME_TOKENS_FILE: /etc/flowtime/tokens.toml
  volumes:
    - type: bind
      source: ${TOKENS_FOLDER:?set it to the folder that holds tokens.toml}
      target: /etc/flowtime
      read_only: true

services:
  api: *tokens
  worker: *tokens
