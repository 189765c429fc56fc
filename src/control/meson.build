sources += files(
  'admin.c',
  'announcer.c',
  'chore.c',
  'control.c',
  'control_socket.c',
  'cpus.c',
  'discovery.c',
  'expansion.c',
  'handover.c',
  'health.c',
  'key_batch.c',
  'listeners.c',
  'listing.c',
  'loader.c',
  'metrics.c',
  'monitor.c',
  'names.c',
  'notice.c',
  'pages.c',
  'previous.c',
  'publisher.c',
  'reload.c',
  'replay.c',
  'share_cache.c',
  'status.c',
  'status_handover.c',
  'status_json.c',
  'status_page.c',
  'sweep.c',
  'viewer.c',
  'watch.c',
)

# The page as a C string. Escaping `?` keeps trigraphs out. An edit makes meson configure again.
page = import('fs').read('status_page.html')
foreach from, to : {'\\': '\\\\', '"': '\\"', '?': '\\?', '\n': '\\n'}
  page = page.replace(from, to)
endforeach
configure_file(output: 'status_page_html.h', configuration: {'STATUS_PAGE_HTML': '"' + page + '"'})
