-- memcached's built-in proxy as a plain router over one pool. Its argument is the servers' ports,
-- joined by underscores.

function mcp_config_pools()
    -- Spend memory to collect garbage less often.
    mcp.luagc_ratio(10)
    local backends = {}
    for port in string.gmatch(mcp.start_arg, "%d+") do
        table.insert(backends, mcp.backend("server" .. port, "127.0.0.1", tonumber(port)))
    end
    -- The worker talks to the servers itself, which saves two hand-offs between threads.
    return mcp.pool(backends, { iothread = false })
end

function mcp_config_routes(pool)
    local generator = mcp.funcgen_new()
    local handle = generator:new_handle(pool)
    generator:ready({
        f = function(context)
            return function(request)
                return context:enqueue_and_wait(request, handle)
            end
        end,
    })
    mcp.attach(mcp.CMD_ANY_STORAGE, generator)
end
