# make lint
conda lint golangci-lint=(devel)
