/* From the tiles of writes to the caller's arrays. */
#include "reader.h"

#include "entries.h"

static uint8_t *place_of(const Reader *reader, const Want *want, int64_t row) {
    return (uint8_t *)want->out.buf + (size_t)span_of(reader, row).place * want->bytes;
}

/* Copies the wanted leaves out of `count` packs that lie `apart`, to the places from `place` on. */
static void unpack(const Reader *reader, const uint8_t *pack, int64_t place, ptrdiff_t count,
                   ptrdiff_t apart) {
    for (const Want *want = reader->wants; want < reader->wants + reader->want_count; want++) {
        const LeafRegion *part = want->part;
        if (part->column >= 0) continue;
        const uint8_t *source = pack + part->offset;
        uint8_t *target = (uint8_t *)want->out.buf + (size_t)place * want->bytes;
        if (want->is_whole) {
            if (count == 1) memcpy(target, source, want->bytes);
            else box_copy(target, NULL, source, &apart, &count, 1, want->bytes);
            continue;
        }
        ptrdiff_t shape[TILE_MOST_AXES], strides[TILE_MOST_AXES], stride = part->item_size;
        for (int64_t axis = part->ndim - 1; axis >= 0; axis--) {
            source += part->picks[axis].start * stride;
            shape[axis] = part->picks[axis].count;
            strides[axis] = part->picks[axis].step * stride;
            stride *= part->picks[axis].size;
        }
        for (ptrdiff_t n = 0; n < count; n++, source += apart, target += want->bytes)
            box_copy(target, NULL, source, strides, shape, (int)part->ndim,
                     (size_t)part->item_size);
    }
}

/* What one tile holds of a region. */
typedef struct {
    uint64_t number;
    ptrdiff_t shape[TILE_MOST_AXES], counts[TILE_MOST_AXES], first[TILE_MOST_AXES];
    ptrdiff_t at[TILE_MOST_AXES]; /* its corner in the region */
    int lead;                     /* first axes that the codec is not shown */
    bool is_whole;
} Piece;

/* How many of an axis's picks, from number `at` on, lie in one tile. */
static ptrdiff_t picks_in_tile(const Pick *pick, ptrdiff_t side, ptrdiff_t at) {
    ptrdiff_t within = (pick->start + at * pick->step) % side;
    ptrdiff_t count = (side - within - 1) / pick->step + 1;
    return count < pick->count - at ? count : pick->count - at;
}

/* Fills in the piece whose corner is `piece->at`. */
static void find_piece(Piece *piece, const LeafRegion *part, const ptrdiff_t *sides) {
    piece->number = 0;
    piece->is_whole = true;
    for (int axis = 0; axis < part->ndim; axis++) {
        const Pick *pick = &part->picks[axis];
        ptrdiff_t side = sides[axis], index = pick->start + piece->at[axis] * pick->step;
        ptrdiff_t low = index / side * side;
        piece->number *= (uint64_t)((pick->size + side - 1) / side);
        piece->number += (uint64_t)(index / side);
        piece->shape[axis] = side < pick->size - low ? side : pick->size - low;
        piece->first[axis] = index - low;
        piece->counts[axis] = picks_in_tile(pick, side, piece->at[axis]);
        piece->is_whole &= piece->counts[axis] == piece->shape[axis];
    }
}

/* Moves the corner on to the next tile. */
static void next_piece(Piece *piece, const LeafRegion *part) {
    for (int64_t axis = part->ndim - 1; axis >= 0; axis--) {
        if ((piece->at[axis] += piece->counts[axis]) < part->picks[axis].count) return;
        piece->at[axis] = 0;
    }
}

static Column *column_of(const Write *write, int64_t number) {
    return (Column *)write->columns.data + number;
}

/* Decodes one tile of one write into its place in `out`, or with NULL only into the context.
 * Without a column, it takes the values of the write that the context has reached. */
static bool decode_piece(Reader *reader, Column *column, const LeafRegion *part, const Piece *piece,
                         uint8_t *out, void *context) {
    int ndim = (int)part->ndim, lead = piece->lead;
    ptrdiff_t out_strides[TILE_MOST_AXES], strides[TILE_MOST_AXES];
    for (ptrdiff_t axis = ndim - 1, stride = part->item_size; axis >= 0; axis--) {
        out_strides[axis] = stride;
        stride *= part->picks[axis].count;
    }
    c_strides(strides, piece->shape, ndim, (size_t)part->item_size);
    for (int axis = 0; out && axis < ndim; axis++) out += piece->at[axis] * out_strides[axis];

    bool is_direct = piece->is_whole || !out;
    TileBox box = {out, (TileType)part->type, ndim - lead, piece->shape + lead,
                   (is_direct ? out_strides : strides) + lead};
    size_t raw_size = tile_raw_size(&box);
    if (!is_direct && !(box.data = room_take(&reader->workspace->tile, raw_size))) return false;
    TileTools tools = glue_tools(reader->workspace->scratch.data, &reader->failure);
    if (column) {
        size_t size = tile_size(column, piece->number);
        if (size > raw_size + 1 || !seek_tile(column, piece->number)) return false;
        /* Small tiles have been read ahead. */
        if (size > raw_size && size > SMALL_WRITE && !context && is_direct && tile_is_dense(&box) &&
            read_raw_tile(reader, column->offset, out, raw_size))
            return true;
        const uint8_t *payload = payload_at(reader, column->offset, size);
        if (!payload || tile_decode(payload, size, &box, context, &tools) != TILE_OK) return false;
    } else if (tile_recall(&box, context, &tools) != TILE_OK) return false;
    if (is_direct) return true;
    const uint8_t *source = box.data;
    for (int axis = 0; axis < ndim; axis++) {
        source += piece->first[axis] * strides[axis];
        strides[axis] *= part->picks[axis].step;
    }
    box_copy(out, out_strides, source, strides, piece->counts, ndim, (size_t)part->item_size);
    return true;
}

/* Whether `later` is predicted from `base`, tile by tile. */
static bool is_base_of(const Reader *reader, const Write *base, const Write *later) {
    if (!(base->flags & ENTRY_CHAINED) || base->depth + 1 != later->depth ||
        base->offset != later->base_offset || base->length != later->base_length ||
        base->seal != later->base_seal)
        return false;
    for (int64_t number = 0; number < reader->plan[1]; number++) {
        Cursor cut = column_of(base, number)->cut, other = column_of(later, number)->cut;
        if (other.end - other.at != cut.end - cut.at ||
            memcmp(other.at, cut.at, (size_t)(cut.end - cut.at)))
            return false;
    }
    return true;
}

/* Loads the write that the one at `depth` in the chain is predicted from. */
static bool load_base(Reader *reader, uint64_t depth) {
    const Write *later = &reader->chain[depth];
    Write *base = &reader->chain[depth - 1];
    base->row = -1;
    return load_entry(reader, base, later->base_offset, later->base_length, later->base_seal) &&
           load_columns(reader, base) && is_base_of(reader, base, later);
}

static TileId tile_id(const Reader *reader, uint64_t depth, uint64_t block) {
    return (TileId){reader->marker, reader->chain[depth].offset, reader->chain[depth].seal, block};
}

/* Decodes one tile of the waiting writes. It starts after the write that the context has
 * `reached` if that leads to them, and otherwise at the keyframe. */
static bool decode_chained_piece(Reader *reader, const Want *want, const Piece *piece,
                                 uint64_t block, TileId reached, void *context) {
    uint64_t depth = reader->waiting;
    bool is_reached;
    for (;; depth--) {
        TileId id = tile_id(reader, depth, block);
        is_reached = !memcmp(&id, &reached, sizeof id);
        if (is_reached || !depth) break;
        if (depth > reader->loaded) continue;
        if (!load_base(reader, depth)) return false;
        reader->loaded--;
    }
    if (!is_reached) tile_context_reset(context);
    for (; depth < reader->end; depth++, is_reached = false) {
        const Write *write = &reader->chain[depth];
        Column *column = is_reached ? NULL : column_of(write, want->part->column);
        uint8_t *out = write->row < 0 ? NULL : place_of(reader, want, write->row);
        if ((column || out) && !decode_piece(reader, column, want->part, piece, out, context))
            return false;
    }
    return true;
}

/* Reads one tile of a want: of the waiting writes, or of `alone`, which is not predicted. */
static bool read_piece(Reader *reader, const Want *want, const Piece *piece, const Write *alone) {
    const LeafRegion *part = want->part;
    if (alone)
        return decode_piece(reader, column_of(alone, part->column), part, piece,
                            place_of(reader, want, alone->row), NULL);
    TileBox box = {NULL, (TileType)part->type, (int)part->ndim - piece->lead,
                   piece->shape + piece->lead, NULL};
    size_t size = tile_context_size(&box);
    uint64_t last = reader->end - 1;
    uint64_t block = column_of(&reader->chain[last], part->column)->first_block + piece->number;
    if (!reader->cache) {
        void *context = room_take(&reader->workspace->context, size);
        return context && decode_chained_piece(reader, want, piece, block, (TileId){0}, context);
    }
    CachedTile *tile = tile_cache_take(reader->cache, block, size);
    if (!tile) return false;
    bool found = decode_chained_piece(reader, want, piece, block, tile->reached, tile->context);
    tile->reached = found ? tile_id(reader, last, block) : (TileId){0};
    tile_cache_put(reader->cache, block, tile);
    return found;
}

/* Reads a share of a want's tiles. Going tile by tile keeps each context in the processor's cache.
 */
static bool read_column(Reader *reader, const Want *want, const Write *alone, int64_t share,
                        int64_t shares) {
    const LeafRegion *part = want->part;
    Cursor cut = column_of(alone ? alone : &reader->chain[reader->waiting], part->column)->cut;
    ptrdiff_t sides[TILE_MOST_AXES];
    int ndim = (int)part->ndim;
    Piece piece;
    if (!take_cut(&cut, &part->picks->size, sizeof(Pick) / 8, ndim, sides, &piece.lead))
        return false;
    TileBox largest = {NULL, (TileType)part->type, ndim - piece.lead, sides + piece.lead, NULL};
    if (!tile_raw_size(&largest) ||
        !room_take(&reader->workspace->scratch, tile_scratch_size(&largest)))
        return false;

    int64_t pieces = 1, along[TILE_MOST_AXES];
    for (int axis = 0; axis < ndim; axis++) {
        along[axis] = 0;
        for (ptrdiff_t at = 0; at < part->picks[axis].count; along[axis]++)
            at += picks_in_tile(&part->picks[axis], sides[axis], at);
        pieces *= along[axis];
    }
    int64_t first = pieces * share / shares, stop = pieces * (share + 1) / shares;
    for (int64_t axis = ndim - 1, rest = first; axis >= 0; rest /= along[axis--]) {
        piece.at[axis] = 0;
        for (int64_t n = rest % along[axis]; n; n--)
            piece.at[axis] += picks_in_tile(&part->picks[axis], sides[axis], piece.at[axis]);
    }
    for (int64_t index = first; index < stop; index++, next_piece(&piece, part)) {
        find_piece(&piece, part, sides);
        if (alone && want->is_whole)
            read_tiles_ahead(reader, column_of(alone, part->column), piece.number, (uint64_t)stop);
        if (!read_piece(reader, want, &piece, alone)) return false;
    }
    return true;
}

/* Reads the reader's share of the large leaves, of the waiting writes or of `alone`. Each want
 * starts at another share, and one that is a small part of them all is not divided. */
static bool read_columns(Reader *reader, const Write *alone) {
    for (Py_ssize_t n = 0; n < reader->want_count; n++) {
        const Want *want = &reader->wants[n];
        int64_t share = (reader->share + n) % reader->shares;
        int64_t shares = want->bytes < reader->bytes / (size_t)reader->shares ? 1 : reader->shares;
        if (want->part->column >= 0 && share < shares &&
            !read_column(reader, want, alone, share, shares))
            return false;
    }
    return true;
}

/* The pack of a tiled write is a column of bytes, which is never predicted. */
static bool read_pack(Reader *reader, const Write *write) {
    int64_t size = reader->plan[0];
    int64_t described[] = {0, 0, TILE_UINT8, 1, 1, size, 0, size, 1};
    LeafRegion *part = malloc(sizeof described);
    Want want = {.part = part, .out.buf = room_take(&reader->workspace->pack, (size_t)size)};
    if (part) memcpy(part, described, sizeof described);
    bool found = part && want.out.buf && read_column(reader, &want, write, 0, 1);
    if (found) unpack(reader, want.out.buf, span_of(reader, write->row).place, 1, 0);
    free(part);
    return found;
}

/* Decodes the writes that are waiting. Only this takes any out of the chain. */
static void flush_chain(Reader *reader) {
    if (reader->end && !read_columns(reader, NULL))
        for (uint64_t depth = reader->waiting; depth < reader->end; depth++)
            if (reader->chain[depth].row >= 0) reader->is_left[reader->chain[depth].row] = 1;
    reader->end = 0;
}

static bool reserve_chain(Reader *reader, uint64_t count) {
    if (count <= reader->chain_capacity) return true;
    Write *chain = realloc(reader->chain, count * sizeof(Write));
    if (!chain) return false;
    memset(chain + reader->chain_capacity, 0, (count - reader->chain_capacity) * sizeof(Write));
    reader->chain = chain;
    reader->chain_capacity = count;
    return true;
}

/* Puts `write` at its depth in the chain, and gives it the rooms of the one that was there. It
 * joins the waiting writes if it is predicted from them, and otherwise has them decoded first. */
static bool queue_write(Reader *reader, Write *write) {
    uint64_t depth = write->depth, loaded = depth;
    if (depth < reader->end) flush_chain(reader);
    if (!reserve_chain(reader, depth + 1)) return false;
    Write *chain = reader->chain, spare = chain[depth];
    chain[depth] = *write;
    *write = spare;
    for (; reader->end && loaded > reader->end; loaded--)
        if (!load_base(reader, loaded)) return false;
    if (!reader->end || !is_base_of(reader, &chain[loaded - 1], &chain[loaded])) {
        flush_chain(reader);
        reader->loaded = loaded;
        reader->waiting = depth;
    }
    reader->end = depth + 1;
    return true;
}

/* Whether `count` writes that lie at `data` are sound rows of a table. */
static bool are_table_rows(const Reader *reader, const uint8_t *data, const Row *first,
                           int64_t count, int64_t step) {
    uint64_t length = first->length, spare = length - (uint64_t)reader->plan[0];
    if ((spare != CHECK_BYTES && spare != CHECK_BYTES + TIME_BYTES) || !reader->is_usual)
        return false;
    uint32_t salt = row_salt(reader->marker, first->offset, first->frame, first->structure);
    uint32_t crcs[TABLE_ROWS], check, differences = 0;
    crc32c_each(crcs, (size_t)count, data, length - CHECK_BYTES, length);
    for (int64_t n = 0; n < count; n++, salt += (uint32_t)(length + (uint64_t)step)) {
        memcpy(&check, data + (uint64_t)(n + 1) * length - CHECK_BYTES, CHECK_BYTES);
        differences |= check ^ (crcs[n] + salt);
    }
    return !differences;
}

/* The pack of a write that has it in its entry. NULL if it has not, or is not sound. */
static const uint8_t *entry_pack(Reader *reader, Write *write, const Row *row) {
    uint32_t seal = entry_seal(reader->marker, row->offset, row->frame, row->structure);
    bool has_pack = load_entry(reader, write, row->offset, row->length, seal) &&
                    !(write->flags & ENTRY_TILED) &&
                    write->body.end - write->body.at == reader->plan[0];
    return has_pack ? write->body.at : NULL;
}

/* The row that is `count` further on in a span. */
static Row row_after(Row row, int64_t count, int64_t step) {
    row.offset += (uint64_t)count * row.length;
    row.frame = (int64_t)((uint64_t)row.frame + (uint64_t)count * (uint64_t)step);
    return row;
}

/* Reads a span of writes without tiles. */
static bool read_packs(Reader *reader, Write *write, Row row, Span span) {
    if (reader->wants_columns || !row.length || !is_small(&row)) return false;
    for (int64_t done = 0, count; done < span.count; done += count) {
        count = span.count - done < TABLE_ROWS ? span.count - done : TABLE_ROWS;
        if ((uint64_t)count * row.length > WINDOW_BYTES)
            count = (int64_t)(WINDOW_BYTES / row.length);
        if (!load_window(reader, row.offset, row.offset + (uint64_t)count * row.length))
            return false;
        const uint8_t *data = reader->workspace->window.data + (row.offset - reader->window_start);
        bool is_table = are_table_rows(reader, data, &row, count, span.step);
        if (is_table) unpack(reader, data, span.place + done, count, (ptrdiff_t)row.length);
        for (int64_t n = 0; !is_table && n < count; n++) {
            Row one = row_after(row, n, span.step);
            if (!(data = entry_pack(reader, write, &one))) return false;
            unpack(reader, data, span.place + done + n, 1, 0);
        }
        row = row_after(row, count, span.step);
    }
    return true;
}

static bool read_write(Reader *reader, Write *write, int64_t index) {
    const Row *row = &reader->rows[index];
    Span span = span_of(reader, index);
    read_ahead(reader, index);
    if (!row->blocks || span.count > 1) return read_packs(reader, write, *row, span);
    uint32_t seal = entry_seal(reader->marker, row->offset, row->frame, row->structure);
    if (!load_entry(reader, write, row->offset, row->length, seal)) return false;
    write->row = index;
    if (!load_columns(reader, write)) return false;
    if (reader->wants_pack && !reader->share && !read_pack(reader, write)) return false;
    if (!reader->wants_columns) return true;
    return write->flags & ENTRY_CHAINED ? queue_write(reader, write) : read_columns(reader, write);
}

void read_all(Reader *reader) {
    Write write = {0};
    for (int64_t index = 0; index < reader->count && !reader->failure; index++)
        if (!read_write(reader, &write, index)) reader->is_left[index] = 1;
    if (!reader->failure) flush_chain(reader);
    for (uint64_t depth = 0; depth <= reader->chain_capacity; depth++) {
        Write *one = depth < reader->chain_capacity ? &reader->chain[depth] : &write;
        free(one->copy.data);
        free(one->columns.data);
    }
    free(reader->chain);
}
