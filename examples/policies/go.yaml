# Download modules, build and test.
#   postern run -p go.yaml -w . -- go test ./...
version: 1
network:
  grants:
    - {id: modules, host: proxy.golang.org, ports: [443]}
    - {id: checksums, host: sum.golang.org, ports: [443]}
    # The proxy redirects large downloads to storage.googleapis.com. Anyone can upload
    # to a bucket there, so grant that host only if a run fails without it.
env: [GOFLAGS=-mod=readonly, GOTOOLCHAIN=local]
limits: {timeout: 30m, scratch: 8GiB}
