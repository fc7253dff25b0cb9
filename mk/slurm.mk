# slurm.conf takes a bare path for each hook, so dibs also answers to these names.

SLURM_HOOKS = bin/dibs-task-prolog bin/dibs-prolog bin/dibs-epilog

all: $(SLURM_HOOKS)

$(SLURM_HOOKS): | bin/dibs
	ln -sfn dibs $@
