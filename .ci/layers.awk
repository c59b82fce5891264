# Each part of src/ may include itself and the parts below it. The clients are peers. Within
# supply/ the files have an order too, so that a request never goes back up.
BEGIN {
    count = split("base record backend chunk arena heap slab stream cache pool supply report " \
        "profile control api", parts)
    for (i = 1; i <= count; i++)
        level[parts[i]] = i
    split("preload interposer adapters resource sleep tool", clients)
    for (i in clients)
        level[clients[i]] = count + 1
    count = split("request state alias huge_pages pages chunk_size collect release reclaim " \
        "background decay drain limit remap grow scavenge demand placement neighbours shortage pressure " \
        "search steps graph_pool serve salvage", files)
    for (i = 1; i <= count; i++)
        rank[files[i]] = i
}

function stem(name) {
    sub(/\..*/, "", name)
    return name
}

function refuse(reason) {
    printf "%s:%d: %s\n", FILENAME, FNR, reason
    failed = 1
}

FNR == 1 {
    split(FILENAME, path, "/")
    part = path[2]
    file = stem(path[3])
    if (!(part in level) || (part == "supply" && !(file in rank)))
        refuse("it has no place in the order of .ci/layers.awk")
}

/^[ \t]*#[ \t]*include/ {
    split($0, quoted, /["<>]/)
    split(quoted[2], path, "/")
    used = path[1]
    if (used == "..")
        refuse("name the header from src/, without ..")
    else if (used in level && part in level && used != part && level[used] >= level[part])
        refuse(part " may not include " used)
    else if (part == "supply" && used == part && file != "state" && rank[stem(path[2])] > rank[file])
        refuse(file " may not include " path[2])
}

END {
    exit failed
}
