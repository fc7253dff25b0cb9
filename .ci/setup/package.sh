# make dist, and the tools that read what it makes.
debian rpm man-db
command -v systemd-tmpfiles >/dev/null || debian systemd-standalone-tmpfiles
[ -x "$DIBS_RIGS/nfpm/bin/nfpm" ] ||
	CGO_ENABLED=0 GOBIN=$DIBS_RIGS/nfpm/bin go install -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
