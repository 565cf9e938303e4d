module fleetwatch.dev/generate

go 1.26.0
