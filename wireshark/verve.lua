-- Wireshark's dissector for Verve's packets, over UDP, RoCE and InfiniBand. Verve has no fixed
-- port, so a packet is recognised by its shape. Sealed packets have none.

local verve = Proto("verve", "Verve RPC")

---@type table<integer, string>
local frame_types = {
    "REQUEST", "REPLY", "REQUEST_RTS", "REPLY_RTS", "FRAGMENT", "CTS", "CANCEL", "QUERY", "WORKING",
    "RESEND", "GRANT", "FINISHED", "PING", "TIMESTAMP", "TIMESTAMP_ECHO", "BULK_QP_OFFER",
    "BULK_QP_ACCEPT", "BULK_QP_CLOSED", "RAIL_OFFER", "RAIL_ACCEPT", "RAIL_UP", "RAIL_DOWN",
    "RAIL_PROBE",
}

---@type table<integer, string>
local outcomes = {
    [0] = "OK", "FAILED", "CANCELLED", "REPLY_TOO_LARGE", "REPLY_NO_MEMORY", "EXPIRED", "NO_METHOD",
    "TOO_LARGE", "DRAINING", "NO_MEMORY", "EVICTED", "BUSY",
}

---@type table<integer, string>
local places = { [0] = "HANDLER", "LOOP_QUEUE", "WORKER_QUEUE" }

---@type table<integer, string>
local parts = { [0] = "request data", "request body", "reply data", "reply body" }

-- Bytes.
local ID_SIZE, SHORT_SIZE, HEADER_SIZE, FRAME_SIZE, SIZES_SIZE, TRACE_SIZE = 8, 16, 24, 16, 24, 32

---@type table<string, ProtoField>
local fields = {
    id = ProtoField.uint64("verve.connection_id", "Connection ID", base.HEX),
    sack = ProtoField.uint32("verve.sack", "Missing before ack", base.HEX),
    ack_delay = ProtoField.uint16("verve.ack_delay", "Ack delay, in 256 ns, plus one"),
    ce_count = ProtoField.uint8("verve.ce_count", "ECN CE count"),
    numbered = ProtoField.bool("verve.flags.numbered", "Numbered", 8, nil, 1),
    ack_now = ProtoField.bool("verve.flags.ack_now", "Acknowledge now", 8, nil, 2),
    ack_soon = ProtoField.bool("verve.flags.ack_soon", "Acknowledge soon", 8, nil, 4),
    timed = ProtoField.bool("verve.flags.timed", "Timed", 8, nil, 8),
    number = ProtoField.uint32("verve.number", "Number"),
    ack = ProtoField.uint32("verve.ack", "Ack"),
    type = ProtoField.uint8("verve.type", "Frame", base.DEC, frame_types),
    part = ProtoField.uint8("verve.part", "Part", base.DEC, parts),
    rail = ProtoField.uint8("verve.rail", "Rail"),
    slot = ProtoField.uint16("verve.slot", "Slot"),
    sequence = ProtoField.uint32("verve.sequence", "Sequence"),
    len = ProtoField.uint16("verve.len", "Payload length"),
    code = ProtoField.uint16("verve.code", "Code"),
    value = ProtoField.uint32("verve.value", "Value"),
    method = ProtoField.uint16("verve.method", "Method"),
    timeout = ProtoField.double("verve.timeout", "Seconds left"),
    outcome = ProtoField.uint32("verve.outcome", "Outcome", base.DEC, outcomes),
    place = ProtoField.uint16("verve.place", "Place", base.DEC, places),
    offset = ProtoField.uint32("verve.offset", "Offset"),
    granted = ProtoField.uint32("verve.granted", "Bytes granted"),
    epoch = ProtoField.uint32("verve.epoch", "Epoch"),
    chunk = ProtoField.uint32("verve.chunk", "Chunk number"),
    data_size = ProtoField.uint32("verve.data_size", "Data size"),
    body_size = ProtoField.uint32("verve.body_size", "Body size"),
    trace = ProtoField.string("verve.traceparent", "Trace context"),
    text = ProtoField.string("verve.text", "Failure text"),
    data = ProtoField.bytes("verve.data", "Data"),
}
verve.fields = fields

--- Connection IDs, so that a packet without frames can be told from noise.
---@type table<string, boolean>
local known_ids = {}

function verve.init()
    known_ids = {}
end

---@class Packet
---@field at integer
---@field header_size integer
---@field frames integer[] where each begins

--- The connection ID there, less the bit that says that its header is whole.
---@param tvb Tvb
---@param at integer
---@return string
local function id_at(tvb, at)
    local first = tvb(at, 1):uint()
    return string.char(first - first % 2) .. tvb:raw(at + 1, ID_SIZE - 1)
end

--- Nil unless all of it is well formed. Segmentation offload joins a connection's packets.
---@param tvb Tvb
---@param short_size integer
---@return Packet[]?
local function split(tvb, short_size)
    local size = tvb:len()
    if size < HEADER_SIZE or size ~= tvb:reported_len() then
        return nil
    end
    local id = id_at(tvb, 0)
    ---@type Packet[]
    local packets = {}
    local at = 0
    while size - at >= ID_SIZE do
        local packet = packets[#packets]
        if id_at(tvb, at) == id then
            local header_size = tvb(at, 1):uint() % 2 == 1 and HEADER_SIZE or short_size
            if size - at < HEADER_SIZE or (header_size == HEADER_SIZE and tvb(at + 23, 1):uint() > 16) then
                return nil
            end
            packets[#packets + 1] = { at = at, header_size = header_size, frames = {} }
            at = at + header_size
        else
            at = at + (packet.at - at) % 8
            if size - at < FRAME_SIZE then
                break
            end
            local len = tvb(at + 8, 2):le_uint()
            if not frame_types[tvb(at, 1):uint()] or tvb(at + 1, 1):uint() > 15
                or len > size - at - FRAME_SIZE then
                return nil
            end
            packet.frames[#packet.frames + 1] = at
            at = at + FRAME_SIZE + len
            local padded = at + (packet.at - at) % 8
            if size - padded >= ID_SIZE and id_at(tvb, padded) == id then
                at = padded
            end
        end
    end
    if size - at >= ID_SIZE or (#packets[1].frames == 0 and not known_ids[id]) then
        return nil
    end
    known_ids[id] = true
    return packets
end

---@param tvb Tvb
---@param packet Packet
---@param tree TreeItem
local function add_header(tvb, packet, tree)
    local at = packet.at
    tree:add_le(fields.id, tvb(at, ID_SIZE))
    if packet.header_size >= SHORT_SIZE then
        tree:add_le(fields.number, tvb(at + 8, 4))
        tree:add_le(fields.ack, tvb(at + 12, 4))
    end
    if packet.header_size == HEADER_SIZE then
        tree:add_le(fields.sack, tvb(at + 16, 4))
        tree:add_le(fields.ack_delay, tvb(at + 20, 2))
        tree:add_le(fields.ce_count, tvb(at + 22, 1))
        for _, flag in ipairs({ fields.numbered, fields.ack_now, fields.ack_soon, fields.timed }) do
            tree:add_le(flag, tvb(at + 23, 1))
        end
    end
end

--- Adds the two fields whose meaning depends on the type, and returns their gist.
---@param name string
---@param code TvbRange
---@param value TvbRange
---@param tree TreeItem
---@return string
local function add_detail(name, code, value, tree)
    local number = value:le_uint()
    if name:find("^REQUEST") then
        tree:add_le(fields.method, code)
        if number ~= 0 then
            local ns = number >= 2 ^ 31 and (number - 2 ^ 31) * 2 ^ 24 or number * 2 ^ 10
            tree:add(fields.timeout, value, ns / 1e9)
        end
        return " method=" .. code:le_uint()
    end
    tree:add_le(name == "WORKING" and fields.place or fields.code, code)
    if name:find("^REPLY") then
        tree:add_le(fields.outcome, value)
        return " " .. (outcomes[number] or number)
    elseif name == "FRAGMENT" or name == "GRANT" then
        tree:add_le(fields.offset, value)
        return " offset=" .. number
    end
    tree:add_le(fields.value, value)
    return ""
end

--- Adds what comes before a frame's data, and returns its size.
---@param name string
---@param is_traced boolean
---@param payload TvbRange
---@param tree TreeItem
---@return integer
local function add_preamble(name, is_traced, payload, tree)
    if name == "GRANT" and payload:len() >= 12 then
        tree:add_le(fields.granted, payload(0, 4))
        tree:add_le(fields.epoch, payload(4, 4))
        tree:add_le(fields.chunk, payload(8, 4))
        return 12
    elseif not name:find("_RTS$") or payload:len() < SIZES_SIZE then
        return 0
    end
    tree:add_le(fields.data_size, payload(0, 4))
    tree:add_le(fields.body_size, payload(4, 4))
    if not is_traced or payload:len() < SIZES_SIZE + TRACE_SIZE then
        return SIZES_SIZE
    end
    local trace = payload(SIZES_SIZE, 25)
    local hex = trace:bytes():tohex(true)
    tree:add(fields.trace, trace, ("00-%s-%s-%s"):format(hex:sub(1, 32), hex:sub(33, 48), hex:sub(49)))
    return SIZES_SIZE + TRACE_SIZE
end

---@param tvb Tvb
---@param at integer
---@param parent TreeItem
---@return string summary
local function add_frame(tvb, at, parent)
    local name = frame_types[tvb(at, 1):uint()]
    local len = tvb(at + 8, 2):le_uint()
    local tree = parent:add_le(fields.type, tvb(at, 1))
    tree:set_len(FRAME_SIZE + len)
    if name == "FRAGMENT" or name == "CTS" or name == "GRANT" then
        tree:add_le(fields.part, tvb(at + 1, 1))
    elseif name:find("^RAIL_") or name:find("^BULK_QP_") then
        tree:add_le(fields.rail, tvb(at + 1, 1))
    end
    tree:add_le(fields.slot, tvb(at + 2, 2))
    tree:add_le(fields.sequence, tvb(at + 4, 4))
    tree:add_le(fields.len, tvb(at + 8, 2))
    local detail = add_detail(name, tvb(at + 10, 2), tvb(at + 12, 4), tree)
    if len > 0 then
        local payload = tvb(at + FRAME_SIZE, len)
        local used = add_preamble(name, tvb(at + 1, 1):uint() == 1, payload, tree)
        if used < len then
            tree:add(detail == " FAILED" and fields.text or fields.data, payload(used, len - used))
        end
    end
    return ("%s slot=%d%s"):format(name, tvb(at + 2, 2):le_uint(), detail)
end

---@param tvb Tvb
---@param pinfo Pinfo
---@param root TreeItem
---@param short_size integer bytes in a header that is not whole
---@return boolean recognised
local function dissect(tvb, pinfo, root, short_size)
    local packets = split(tvb, short_size)
    if not packets then
        return false
    end
    ---@type string[]
    local summaries = {}
    for i, packet in ipairs(packets) do
        local ends = packets[i + 1] and packets[i + 1].at or tvb:len()
        local tree = root:add(verve, tvb(packet.at, ends - packet.at))
        add_header(tvb, packet, tree)
        for _, at in ipairs(packet.frames) do
            summaries[#summaries + 1] = add_frame(tvb, at, tree)
        end
    end
    pinfo.cols.protocol:set("Verve")
    pinfo.cols.info:set(#summaries > 0 and table.concat(summaries, ", ") or "ACK")
    return true
end

verve:register_heuristic("udp", function(tvb, pinfo, root)
    return dissect(tvb, pinfo, root, SHORT_SIZE)
end)

local opcode = Field.new("infiniband.bth.opcode")

-- On RC, whose opcodes are the first 32, a short header is the connection ID alone.
verve:register_heuristic("infiniband.payload", function(tvb, pinfo, root)
    local found = opcode()
    return dissect(tvb, pinfo, root, found and found.value < 32 and ID_SIZE or SHORT_SIZE)
end)
