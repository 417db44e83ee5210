std = "min"
max_line_length = 110
read_globals = { "Field", "Proto", "ProtoField", "base" }
files["**/api.d.lua"] = { new_globals = read_globals, new_read_globals = {}, max_line_length = false }
