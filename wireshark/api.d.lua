---@meta
-- For the type checker: the part of Wireshark's Lua API that the dissector uses.

---@class ByteArray
---@field tohex fun(self: ByteArray, lower_case: boolean): string

---@class TvbRange
---@overload fun(offset: integer, length: integer): TvbRange
---@field len fun(self: TvbRange): integer
---@field uint fun(self: TvbRange): integer
---@field le_uint fun(self: TvbRange): integer
---@field bytes fun(self: TvbRange): ByteArray

---@class Tvb
---@overload fun(offset: integer, length: integer): TvbRange
---@field len fun(self: Tvb): integer
---@field reported_len fun(self: Tvb): integer
---@field raw fun(self: Tvb, offset: integer, length: integer): string

---@class TreeItem
---@field add fun(self: TreeItem, what: ProtoField|Proto, range: TvbRange, value?: string|number): TreeItem
---@field add_le fun(self: TreeItem, what: ProtoField, range: TvbRange): TreeItem
---@field set_len fun(self: TreeItem, length: integer)

---@class Column
---@field set fun(self: Column, text: string)

---@class Pinfo
---@field cols { protocol: Column, info: Column }

---@alias Heuristic fun(tvb: Tvb, pinfo: Pinfo, root: TreeItem): boolean

---@class Proto
---@field fields table<string, ProtoField>
---@field init fun()
---@field register_heuristic fun(self: Proto, list: string, dissector: Heuristic)

---@type fun(name: string, description: string): Proto
Proto = nil

---@class ProtoField

---@alias NewField fun(filter: string, label: string, base?: integer, names?: table<integer, string>): ProtoField

---@class ProtoFields
---@field uint8 NewField
---@field uint16 NewField
---@field uint32 NewField
---@field uint64 NewField
---@field double NewField
---@field string NewField
---@field bytes NewField
---@field bool fun(filter: string, label: string, bits: integer, names: nil, mask: integer): ProtoField
ProtoField = {}

---@class Fields
---@field new fun(filter: string): (fun(): { value: integer }?)
Field = {}

---@class Bases
---@field DEC integer
---@field HEX integer
base = {}
