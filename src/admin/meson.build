sources += files(
  'admin.c',
  'caller.c',
  'control_socket.c',
  'explanation.c',
  'findings.c',
  'findings_cluster.c',
  'fingerprint.c',
  'key_search.c',
  'key_view.c',
  'metrics.c',
  'pages.c',
  'process_metrics.c',
  'remarks.c',
  'share_cache.c',
  'status.c',
  'status_drained.c',
  'status_handover.c',
  'status_json.c',
  'status_json_pools.c',
  'status_json_traffic.c',
  'status_page.c',
  'status_stand_ins.c',
  'status_zones.c',
  'viewer.c',
)

# The page as a C string. Escaping `?` keeps trigraphs out. An edit makes meson configure again.
page = import('fs').read('status_page.html')
foreach from, to : {'\\': '\\\\', '"': '\\"', '?': '\\?', '\n': '\\n'}
  page = page.replace(from, to)
endforeach
configure_file(output: 'status_page_html.h', configuration: {'STATUS_PAGE_HTML': '"' + page + '"'})
