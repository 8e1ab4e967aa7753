"""What every other package needs. Nothing here knows Relay or imports TVM."""
