# What Akash's generic bid script runs, for bench/akash.
debian bc jq mawk
