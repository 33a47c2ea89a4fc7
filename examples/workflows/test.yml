# A job whose install step reaches only the registry, and whose tests reach only the database.
name: test
on: [push, pull_request]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    services:
      postgres:
        image: postgres:17
        env: {POSTGRES_HOST_AUTH_METHOD: trust}
        ports: ["5432:5432"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - id: install
        uses: postern/postern@main
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}  # empty in a pull request from a fork
        with:
          run: npm ci
          allow: preset:npm
          secrets: NPM_TOKEN
          fail-on-denial: true
      - uses: postern/postern@main
        with:
          binary: ${{ steps.install.outputs.binary }}
          run: npm test
          allow: localhost:5432
          timeout: 10m
