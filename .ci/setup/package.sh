# make dist, and the tools that read what it makes.
debian rpm man-db systemd-standalone-tmpfiles
[ -x "$DIBS_RIGS/nfpm/bin/nfpm" ] ||
	GOBIN=$DIBS_RIGS/nfpm/bin go install -ldflags='-s -w' github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
