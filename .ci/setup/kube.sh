# The Kubernetes rig. Debian's containerd 1.6 brings ctr and stands for runtimes without CDI or NRI.
debian containerd etcd-server busybox-static openssl iproute2 podman curl
conda kube kubernetes-{server,node,client}=1.34.3 kubernetes-helm runc

# Neither Debian nor conda-forge has containerd 2. It builds much sooner without optimisation.
containerd_version=2.4.2
"$DIBS_RIGS/containerd/bin/containerd" --version 2>/dev/null | grep -q "$containerd_version" ||
	CGO_ENABLED=0 GOBIN=$DIBS_RIGS/containerd/bin go install -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' \
		-tags no_btrfs,no_devmapper,no_zfs,no_tracing,grpcnotrace \
		github.com/containerd/containerd/v2/cmd/{containerd,containerd-shim-runc-v2}@v$containerd_version
