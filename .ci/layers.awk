# Each part of src/ may include itself and the parts below it. The clients are peers.
BEGIN {
    count = split("base record backend chunk heap slab stream cache pool supply report api", parts)
    for (i = 1; i <= count; i++)
        level[parts[i]] = i
    split("preload adapters resource tool", clients)
    for (i in clients)
        level[clients[i]] = count + 1
}

function refuse(reason) {
    printf "%s:%d: %s\n", FILENAME, FNR, reason
    failed = 1
}

FNR == 1 {
    split(FILENAME, path, "/")
    part = path[2]
    if (!(part in level))
        refuse(part " has no place in the order of .ci/layers.awk")
}

/^[ \t]*#[ \t]*include/ {
    split($0, quoted, /["<>]/)
    split(quoted[2], path, "/")
    used = path[1]
    if (used == "..")
        refuse("name the header from src/, without ..")
    else if (used in level && part in level && used != part && level[used] >= level[part])
        refuse(part " may not include " used)
}

END {
    exit failed
}
