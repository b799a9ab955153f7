"""From the files that people have to a city's shards. `pipeline.prepare` is the way in."""
