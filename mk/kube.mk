all: bin/dibs-node

bin/dibs-node: FORCE
	$(GOBUILD) -o $@ ./cmd/dibs-node
