/* A plane with ragged plateaus, whose edges differences would smear. It is stored as a mask of the
 * values that differ from the one before, and a shorter plane of those. */

/* The job for the `count` values that start runs. */
static Job starts_of(const Job *job, size_t count) {
    Job starts = *job;
    starts.geometry.axes[0] = starts.geometry.axes[1] = 1;
    starts.geometry.axes[2] = starts.geometry.count = count;
    starts.values = job->work[3];
    starts.context = NULL;
    return starts;
}

/* Whether an eighth of a few values repeat their neighbour. */
static bool has_plateaus(const Lane *values, size_t count) {
    size_t step = count / 64 | 1, repeats = 0;
    for (size_t i = 1; i < count; i += step) repeats += values[i] == values[i - 1];
    return 8 * repeats * step > count;
}

/* Appends a plane as runs if that promises to be smaller. Returns whether it did. */
static bool try_runs(const Job *job, Streams *streams, size_t plane, const Survey *survey,
                     const Effort *effort) {
    size_t count = job->geometry.count, groups = (count + GROUP - 1) / GROUP;
    const Lane *values = (const Lane *)job->values + plane * count, *past[3];
    size_t history = find_past(past, job, plane), found = 0, ragged = 0, full = 0;
    if (!has_plateaus(values, count) || is_same(values, values + 1, count - 1) ||
        (history && is_same(values, past[0], count)))
        return false;
    Lane *masks = job->work[0], *starts = job->work[3];
    for (size_t g = 0; g < groups; g++) {
        const Lane *group = values + g * GROUP;
        unsigned mask = 0;
        if (g && g + 1 < groups) mask = find_changes(group);
        else
            for (size_t at = g * GROUP; at < MIN(count, (g + 1) * GROUP); at++)
                mask |= (unsigned)(!at || values[at] != values[at - 1]) << at % GROUP;
        found += keep_marked(starts + found, group, mask);
        full += mask == 0xffff;
        ragged += mask && mask != 0xffff;
        masks[g] = unzigzag(mask);
    }
    /* An edge costs most where values have many bits. Slopes lose a direction, and their past. */
    bool has_many_bits = job->geometry.is_float && (survey->any_bits & 0xff || survey->nonfinite);
    bool is_likely =
        4 * found <= (has_many_bits ? 3 : 1) * count && ragged >= (history ? 2 : 1) * full;
    if (effort->compact ? 4 * found > 3 * count : !is_likely) return false;
    *streams->control.at++ = RUNS;
    pack(streams, masks, groups, false, job->widths);
    Job shorter = starts_of(job, found);
    encode_plane(&shorter, streams, 0, survey, effort, NULL);
    return true;
}

/* Moves what lies between `from` and the cursor back to `to`. */
static void move_back(Cursor *cursor, const uint8_t *from, uint8_t *to) {
    size_t size = (size_t)(cursor->at - from);
    cursor->at = (uint8_t *)memmove(to, from, size) + size;
}

/* Appends a plane, as runs or not. With the effort for it, tries both, though a lossy
 * leaf on which runs do badly goes without them for a while. */
static void encode_component(const Job *job, Streams *streams, size_t plane, const Survey *survey,
                             const Effort *effort, TileHint *hint) {
    Streams start = *streams;
    const Lane *past[3];
    uint8_t unhinted = 0, *entry = find_entry(hint, plane, find_past(past, job, plane));
    uint8_t *rest = entry && effort->step > 0 ? entry + offsetof(Choice, runs_rest) : &unhinted;
    /* Both forms must decode alike, as only one is remembered. With a shift they would not. */
    bool has_runs = !*rest && !effort->shift && try_runs(job, streams, plane, survey, effort);
    if (*rest) --*rest;
    if (has_runs && !effort->compact) return;
    Streams runs = *streams;
    encode_plane(job, streams, plane, survey, effort, hint);
    if (!has_runs) return;
    size_t as_runs = bytes_between(&start, &runs), whole = bytes_between(&runs, streams);
    if (as_runs > whole * 3 / 2) *rest = 6;
    /* zstd gains more from the zeros in a whole plane. */
    if (as_runs < whole * 7 / 8) {
        *streams = runs;
    } else {
        move_back(&streams->bulk, runs.bulk.at, start.bulk.at);
        move_back(&streams->control, runs.control.at, start.control.at);
    }
}

/* Undoes encode_component(). */
static TileStatus decode_component(const Job *job, Streams *streams, size_t plane) {
    if (streams->control.at == streams->control.end || *streams->control.at != RUNS)
        return decode_plane(job, streams, plane);
    size_t count = job->geometry.count, groups = (count + GROUP - 1) / GROUP, found = 0;
    Lane *masks = job->work[2], *values = (Lane *)job->values + plane * count;
    streams->control.at++;
    if (!unpack(streams, masks, groups, false, job->widths)) return TILE_MALFORMED;
    for (size_t g = 0; g < groups; g++) {
        masks[g] = zigzag(masks[g]);
        if (masks[g] >> MIN(count - g * GROUP, GROUP)) return TILE_MALFORMED;
        found += (size_t)__builtin_popcount((unsigned)masks[g]);
    }
    if (!(masks[0] & 1)) return TILE_MALFORMED;
    Job shorter = starts_of(job, found);
    if (decode_plane(&shorter, streams, 0) != TILE_OK) return TILE_MALFORMED;
    const Lane *current = (const Lane *)shorter.values - 1;
    for (size_t g = 0; g < groups; g++)
        current += repeat_marked(values + g * GROUP, current, (unsigned)masks[g]);
    return TILE_OK;
}
