"""The command line. Commands translate arguments and call `Bank`; heavy imports wait for them."""
