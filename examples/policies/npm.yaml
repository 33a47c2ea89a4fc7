# Install a Node.js project's dependencies.
#   postern run -p npm.yaml -w . -- npm ci
version: 1
network:
  grants:
    - {id: npm, host: registry.npmjs.org, ports: [443]}
# The cache is in the sandbox's own home, so one install script cannot poison the next install.
env: [NPM_CONFIG_UPDATE_NOTIFIER=false]
limits: {timeout: 20m, scratch: 4GiB}
