package cli

import "github.com/spf13/cobra"

func init() { register(akashCommand) }

func akashCommand(a *app) *cobra.Command {
	return parent("akash", "Price, check and try orders as an Akash provider",
		akashPriceCommand(a))
}
