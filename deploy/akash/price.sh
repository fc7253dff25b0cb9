#!/bin/sh
# The provider's bid script. It finds dibs in the image, or on the provider's home volume.
# The chart has no value for the DIBS_ variables: export any that you need here.
PATH=$PATH:${AKASH_HOME:-/root/.akash}/bin
exec dibs akash price
