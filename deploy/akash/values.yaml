# Values for Akash's provider chart that make dibs its bid script. Pass them after your own:
#   helm upgrade --install akash-provider akash/provider -n akash-services -f provider.yaml -f values.yaml
# This is price.sh, as `base64 -w0 price.sh` prints it.
bidpricescript: IyEvYmluL3NoCiMgVGhlIHByb3ZpZGVyJ3MgYmlkIHNjcmlwdC4gSXQgZmluZHMgZGlicyBpbiB0aGUgaW1hZ2UsIG9yIG9uIHRoZSBwcm92aWRlcidzIGhvbWUgdm9sdW1lLgojIFRoZSBjaGFydCBoYXMgbm8gdmFsdWUgZm9yIHRoZSBESUJTXyB2YXJpYWJsZXM6IGV4cG9ydCBhbnkgdGhhdCB5b3UgbmVlZCBoZXJlLgpQQVRIPSRQQVRIOiR7QUtBU0hfSE9NRTotL3Jvb3QvLmFrYXNofS9iaW4KZXhlYyBkaWJzIGFrYXNoIHByaWNlCg==
