# Download, verify and unpack one archive: -DNAME= -DURL= -DSHA256=
file(DOWNLOAD "${URL}" "assets/${NAME}.tar.gz" EXPECTED_HASH "SHA256=${SHA256}")
file(ARCHIVE_EXTRACT INPUT "assets/${NAME}.tar.gz" DESTINATION "assets/${NAME}")
