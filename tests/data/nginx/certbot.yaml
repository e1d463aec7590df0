listeners:
  - address: 0.0.0.0:80
  - address: 0.0.0.0:443
    tls:
      certificates:
        - cert: /etc/nginx/shop.pem
          key: /etc/nginx/shop.key
  - address: "[::]:80"
  - address: "[::]:443"
    tls:
      certificates:
        - cert: /etc/nginx/shop.pem
          key: /etc/nginx/shop.key

routes:
  - host: shop.test
    redirect: {to: https, status: 301}
    pool: 127.0.0.1-3000
    max_body_size: 1MiB
  - host: www.shop.test
    redirect: {to: https, status: 301}
    pool: 127.0.0.1-3000
    max_body_size: 1MiB
  # Any other host: nginx's default server
  - redirect: https
    pool: 127.0.0.1-3000
    max_body_size: 1MiB

pools:
  127.0.0.1-3000:
    backends: [127.0.0.1:3000]
    timeouts: {connect: 1m}
    keepalive: false
