// Command dibs runs GPU jobs on machines that people share.
package main

import (
	"os"

	"github.com/gpudibs/gpudibs/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
