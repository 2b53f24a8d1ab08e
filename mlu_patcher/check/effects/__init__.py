"""The facts that source shows for the rules in `manifest.effects`. The runtime has them from live objects."""
