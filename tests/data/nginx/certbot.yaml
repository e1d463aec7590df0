listeners:
  - address: 0.0.0.0:80
    name: http-80
  - address: 0.0.0.0:443
    name: https-443
    tls: {certificates: [{cert: /etc/nginx/shop.pem, key: /etc/nginx/shop.key}]}
  - address: "[::]:80"
    name: http-80-2
  - address: "[::]:443"
    name: https-443-2
    tls: {certificates: [{cert: /etc/nginx/shop.pem, key: /etc/nginx/shop.key}]}

routes:
  - host: [shop.test, www.shop.test]
    listeners: [http-80, http-80-2]
    redirect: {status: 301, location: {template: "https://{host}{uri}"}}
  # "*" is any other host, since this is nginx's default server
  - host: [shop.test, www.shop.test, "*"]
    listeners: [https-443, https-443-2]
    pool: 127.0.0.1-3000
    rewrite_redirects: [{from: http://127.0.0.1:3000/, to: {template: "{scheme}://{host}/"}}]
    max_body_size: 1MiB
    response_headers:
      remove: [Server, X-Accel-Buffering, X-Accel-Charset, X-Accel-Expires, X-Accel-Limit-Rate, X-Accel-Redirect]
  # Any other host: nginx's default server
  - listeners: [http-80, http-80-2]
    when: [{"{host}": {equals: www.shop.test}}]
    redirect: {status: 301, location: {template: "https://{host}{uri}"}}
  - listeners: [http-80, http-80-2]
    when: [{"{host}": {equals: shop.test}}]
    redirect: {status: 301, location: {template: "https://{host}{uri}"}}
  - listeners: [http-80, http-80-2]
    respond: {status: 404}

pools:
  127.0.0.1-3000:
    backends: [127.0.0.1:3000]
    timeouts: {connect: 1m}
    keepalive: false
